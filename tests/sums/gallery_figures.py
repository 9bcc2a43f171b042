"""Draw the gallery's pictures from its own solutions: `python -m tests.sums.gallery_figures`."""

import numpy as np
from matplotlib.figure import Figure

import mtlopt as mo
from tests.sums.gallery import PAGE, gallery

PATTERNS = {
    "Data-shared lasso: V": ("data-shared lasso", "V"),
    "Exclusive lasso": ("exclusive lasso", "W"),
    "Robust selection": ("RFS", "W"),
    "Network lasso": ("network lasso", "W"),
    "Simplex weights": ("simplex", "W"),
}


def patterns(page):
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    panels = {"True weights": page.truth}
    panels |= {title: page.solutions[name][block] for title, (name, block) in PATTERNS.items()}
    row, limit = figure.subplots(1, len(panels), sharey=True), np.abs(page.truth).max()
    for axes, (title, W) in zip(row, panels.items(), strict=True):
        image = axes.imshow(np.ma.masked_equal(W, 0), cmap="coolwarm", vmin=-limit, vmax=limit)
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="task", xticks=range(page.T))
    row[0].set_ylabel("feature")
    figure.colorbar(image, ax=row, shrink=0.7, pad=0.01)
    return figure


def quantiles(page):
    figure = Figure(figsize=(10, 3), layout="constrained")
    held, free = page.solutions["quantiles"], mo.Problem(page.problems["quantiles"].objective)
    fits = {"Without the constraint": free.solve(), "With it": held}
    for axes, (title, fit) in zip(figure.subplots(1, 2, sharey=True), fits.items(), strict=True):
        f = fit.predict(page.X0)
        for column, tau in ((2, 0.7), (0, 0.3)):
            axes.plot(f[:, column] - f[:, 1], "o", markersize=4, label=f"quantile {tau}")
        axes.axhline(0, color="grey", linewidth=1)
        axes.set(title=title, xlabel="row")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("prediction less the median's")
    figure.legend(handles=figure.axes[0].lines[:2], frameon=False, loc="outside right center")
    return figure


if __name__ == "__main__":
    for draw in (patterns, quantiles):
        draw(gallery()).savefig(PAGE.parent / "figures" / f"gallery-{draw.__name__}.png", dpi=110)
