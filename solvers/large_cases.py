"""The bench's races at large sizes, most of them against a specialised tool."""

from solvers.case import CLARABEL, OURS, Case, spec

_GENES, _TEXT = (1000, 50_000, 50), (20_000, 50_000)
_YARDSTICK = spec("large", "traits", *_GENES, "rows")

# fmt: off
LARGE_CASES = (
    Case("genes-tree", "Tree-guided lasso, 1,000 x 50,000, 50 traits, against our l2,1",
         spec("large", "traits", *_GENES, "tree"), (OURS,), 1 / 2, _YARDSTICK),
    Case("genes-graph", "GFlasso, 1,000 x 50,000, 50 traits, against our l2,1",
         spec("large", "traits", *_GENES, "graph"), (OURS,), 1 / 4, _YARDSTICK),
    Case("text-ridge", "Logistic + ridge, sparse, 20,000 x 50,000, 100 labels",
         spec("large", "labels", *_TEXT, 100, "logistic"), ("liblinear.EACH_LABEL",), 2, cap=60),
    Case("text-hinge", "Hinge + ridge, sparse, 20,000 x 50,000",
         spec("large", "labels", *_TEXT, 1, "hinge"), ("liblinear.EACH_LABEL",), 1),
    Case("simplex", "Simplex weights, 200 x 100, 2,000 tasks",
         spec("large", "mixtures", 200, 100, 2000), ("scipy_nnls.NNLS",), 1),
    Case("non-crossing", "Nine non-crossing quantiles, 2,000 x 20",
         spec("large", "non_crossing", 2000, 20, 9), (CLARABEL,), 5),
    Case("best-subset", "The best 10 of 2,000 features, proved",
         spec("large", "best_subset", 500, 2000, 10), ("abess_subset.SPLICING",), 1 / 30),
)
# fmt: on
