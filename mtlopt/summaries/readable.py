"""The methods by which anything with an overview can be read."""

from typing import TYPE_CHECKING, Any

from mtlopt.summaries.overview import Overview

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.figure import Figure

    from mtlopt.summaries.summary import Summary


class Readable:
    """A solution, or a model."""

    def overview(self) -> Overview:
        raise NotImplementedError

    def summary(self) -> "Summary":
        """Each term's share, the rank, the shared features, the outlying tasks and any clusters."""
        from mtlopt.summaries.summary import Summary

        return Summary(self.overview())

    def plot(self, kind: str | None = None, *, part: Any = None, ax: Any = None) -> "Figure":
        """A Matplotlib figure with names on its axes. It needs the extra `plot`.

        Args:
            kind: "weights", "similarity", "graph" or "terms"; by default, the first that applies.
            part: For "weights", one addend of them, such as `V` in `V + E`.
            ax: Axes to draw on; by default, those of a new figure.
        """
        from mtlopt.summaries.plots import figure

        return figure(self.overview(), kind, None if part is None else str(part), ax)

    def similarity(self) -> "pd.DataFrame":
        """Tasks x tasks: the cosine between their fitted functions, apart from any constant."""
        import pandas as pd

        from mtlopt.summaries.similarity import similarity

        tasks = pd.Index((overview := self.overview()).tasks, name="task", tupleize_cols=False)
        return pd.DataFrame(similarity(overview), tasks, tasks)

    def task_graph(self, neighbours: int = 2) -> "nx.Graph":
        """Each task joined to so many of the most similar, with that similarity as the `weight`."""
        from mtlopt.summaries.similarity import task_graph

        return task_graph(self.overview(), neighbours)
