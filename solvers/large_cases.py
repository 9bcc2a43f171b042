"""The bench's races at large sizes, most of them against a specialised tool."""

from functools import partial

from solvers.case import CLARABEL, OURS, Case, spec

_GENES, _TEXT, _LIBLINEAR = (1000, 50_000, 50), (20_000, 50_000), ("liblinear.EACH_LABEL",)
_large = partial(spec, "large")
# Each may take five times its data and answer, or 1.5 GB if that is more.
_race = partial(Case, most_mb=1500)
_on_genes = partial(Case, peers=(OURS,), theirs=_large("traits", *_GENES, "rows"), most_mb=2100)

# fmt: off
LARGE_CASES = (
    _on_genes("genes-tree", "Tree-guided lasso, 1,000 x 50,000, 50 traits, against our l2,1",
              _large("traits", *_GENES, "tree"), speedup=1 / 2),
    _on_genes("genes-graph", "GFlasso, 1,000 x 50,000, 50 traits, against our l2,1",
              _large("traits", *_GENES, "graph"), speedup=1 / 4),
    _race("text-ridge", "Logistic + ridge, sparse, 20,000 x 50,000, 100 labels",
          _large("labels", *_TEXT, 100, "logistic"), _LIBLINEAR, 2, cap=60),
    _race("text-lasso", "Logistic + l1, sparse, 20,000 x 50,000, 100 labels",
          _large("labels", *_TEXT, 100, "logistic", "l1"), _LIBLINEAR, 2, cap=60),
    _race("text-hinge", "Hinge + ridge, sparse, 20,000 x 50,000",
          _large("labels", *_TEXT, 1, "hinge"), _LIBLINEAR, 1),
    _race("simplex", "Simplex weights, 200 x 100, 2,000 tasks",
          _large("mixtures", 200, 100, 2000), ("scipy_nnls.NNLS",), 1),
    _race("non-crossing", "Nine non-crossing quantiles, 2,000 x 20",
          _large("non_crossing", 2000, 20, 9), (CLARABEL,), 5),
    _race("completion", "Matrix completion, 1,000 x 1,000, a tenth seen",
          _large("completion", 1000, 1000, 10), ("factored.LBFGS",), 1),
    _race("shops", "Poisson fused on a map, 5,000 shops of 200 x 30, against itself at 500",
          _large("shops", 200, 30, 5000), (OURS,), 1 / 12, _large("shops", 200, 30, 500)),
    *(_race(f"kernel-{structure}",
            f"FrMTL on a {structure}, Gaussian kernel, 20,000 tasks of 12 x {d}, "
            "against itself at 2,000",
            _large("small_tasks", 12, d, 20_000, structure), (OURS,), speedup,
            _large("small_tasks", 12, d, 2000, structure))
      for structure, d, speedup in (("star", 5, 1 / 12), ("tree", 2, 1 / 12), ("grid", 2, None))),
    _race("best-subset", "The best 10 of 2,000 features, proved",
          _large("best_subset", 500, 2000, 10), ("abess_subset.SPLICING",), 1 / 30),
    _race("path-logistic", "50-point path, logistic + l1, 1,000 x 5,000",
          _large("lasso_path", 1000, 5000, 50, "logistic"), ("glmnet_path.PATH",), 1),
    _race("path-poisson", "50-point path, Poisson + l1, 5,000 x 500",
          _large("lasso_path", 5000, 500, 50, "poisson"), ("glmnet_path.PATH",), 1),
)
# fmt: on
