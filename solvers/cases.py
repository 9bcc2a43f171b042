"""The bench's cases, and the target that each is held to."""

from solvers.case import CLARABEL, OSQP, OURS, SCS, Case, Spec, spec
from solvers.kernel_cases import KERNEL_CASES
from solvers.large_cases import LARGE_CASES

__all__ = ["CASES", "OURS", "Case", "Spec", "spec"]

_WIDE = 15 * 400, 150_000, 15
_SKLEARN, _ADELIE = "sklearn_lasso.LASSO", "adelie_path.PATH"
#: Each design's name and title, and its targets for one solve and for a path.
_DESIGNS = (
    ("0.6", "300 x 5,000, 20 tasks, correlation 0.6", 4, 2),
    ("0.95", "300 x 5,000, 20 tasks, correlation 0.95", 15, 5),
    ("faces", "warpAR10P", 30, 15),
)
_HINGES = ("lasso", "l1"), ("multi_task_lasso", "l2,1"), ("dirty_model", "the dirty model")
_PUBLISHED = (
    ("gflasso", "GFlasso"),
    ("poisson", "Poisson sparse group lasso"),
    ("data-shared", "Data-shared lasso"),
)

# fmt: off
CASES = (
    *LARGE_CASES,
    Case("school", "Low-rank + row-sparse, School", spec("school"), (SCS,), 100),
    Case("tsk", "TSK on Parkinsons, 5 rules", spec("parkinsons"), (SCS,), 60),
    Case("fused", "Graph-fused, 50 tasks x 100 features",
         spec("grid", 4000, 100, 50), (CLARABEL, SCS, OSQP), 40),
    Case("logistic", "Logistic on a graph, 50 tasks x 100 features",
         spec("grid", 4000, 100, 50, True), (SCS, CLARABEL), 40),
    *(Case(name, f"{title}, 50 tasks x 100 features",
           spec("published", name, 200, 100, 50), (SCS, CLARABEL), 20, cap=20)
      for name, title in _PUBLISHED),
    *(Case(f"l21-{name}-{share}", f"l2,1 at {share}, {title}", spec("shared_lasso", name, share),
           (_SKLEARN, "skglm_lasso.LASSO")[: 1 + (name == "0.6")], target)
      for name, title, target, _ in _DESIGNS for share in (0.1, 0.02)),
    *(Case(f"path-{name}", f"30-point path, l2,1, {title}",
           spec("lasso_path", name), (_ADELIE,), target)
      for name, title, _, target in _DESIGNS),
    Case("path-school", "30-point path, School", spec("school_path")),
    *(Case(f"hinge-{name}", f"Hinge with {title}, raw Landmine",
           spec("raw_landmine", name), (CLARABEL,), 3)
      for name, title in _HINGES),
    Case("labels", "Logistic l2,1, 1,000 x 50, 300 labels, against itself at 30",
         spec("labels", 1000, 50, 300), (OURS,), 1 / 12, spec("labels", 1000, 50, 30)),
    Case("own-loss", "A user's two-kink hinge, raw Landmine, against the built-in hinge",
         spec("kinked_landmine", True), (OURS,), 1 / 3, spec("kinked_landmine", False)),
    Case("own-norm", "A user's l-infinity,1 norm, 300 x 5,000, 20 tasks, against the built-in",
         spec("row_maxima", True), (OURS,), 1 / 3, spec("row_maxima", False)),
    *KERNEL_CASES,
    Case("wide-l21", "l2,1, sparse, 15 x 400 x 150,000", spec("wide_lasso", *_WIDE), most_mb=2000),
    Case("wide-low-rank", "Low-rank + row-sparse, sparse, 15 x 400 x 150,000",
         spec("wide_low_rank", *_WIDE), most_mb=2000, cap=60),
)
# fmt: on
