"""The formulations as scikit-learn estimators, with the task as a column of X.

**Default models.** Only a regularisation weight asks for another model; `fit_intercept=False` keeps
the model, and makes a linear one pass through the origin. The multinomial loss takes the default
penalty in place of random effects. Under a `structure`, the low-rank estimators centre each task on
its parent, or on a mean of its neighbours and the shared model.

**Units.** Features are z-scored unless `standardize=False`, but `coef_` and `intercept_` are in X's
units, and a column that is constant up to rounding is not scaled. A sparse X is scaled but not
centred. Its fit is that of the dense X for free intercepts, RBF kernels, fuzzy rules, and random
effects under the squared, logistic or Poisson loss; elsewhere an intercept is shrunk at the origin.
The columns of a matrix y are z-scored too, unless you give a parameter in y's unit, or a weight
beside `standardize=False`. `standardize_targets` overrides that.

**Sample weights** multiply the losses, beside a given regularisation weight. In a default fit,
small counts act as repeated samples: whole multiples of one weight, which at least a twentieth of
the samples have, averaging at most 6 times it. Other weights, such as a survey's, are scaled to a
mean of 1. Between the two the scale moves gradually. For larger counts, repeat the samples.

**Tasks** are whole numbers or text, since other labels have probably been through a scaler. An
ordered categorical keeps its order. A task in `task_names` with no samples is predicted from the
shared model, or from its relatives in `structure`.

**Tables** are encoded as `read` encodes a file. Give the dtype `category` to text that looks like
ids, and, for scikit-learn's own cross-validation, to a column with a rare category. An array must
hold numbers, with none missing. `coef_names_` names the columns of `coef_`, whereas
`feature_names_in_` and `feature_importances_` line up with X, task column included. `RFE` passes on
an array, so it needs `task=0` or `task=-1`.

**Classes.** Three or more are fitted each against the rest, or under `loss="multinomial"` by one
softmax in each task, whose convex penalty sees feature j of class k as row `j K + k`. `solution_`
is then a tuple, whose `save` writes one model, and `gap_` is the largest. `class_weight="balanced"`
balances each label of a matrix on its own, at the cost of a copy of X for each.

**Counts.** Under `loss="poisson"`, `fit` takes an `exposure`, which multiplies the mean count. The
model then needs one to predict or score; `exposure=1` gives rates, as a saved model does.
Cross-validation passes it on only under metadata routing, and only to `score` or
`make_task_scorer`.

**Quantiles.** A kernel machine fits its own samples too closely to hold the share `tau` of new
ones. So, unless you give `C` or `bias="none"`, `KernelRegressor` shifts its fit by the quantile of
its residuals in five folds.

**The `CV` forms** search from the estimator's own weights, or try a `grid` and warn if its edge
wins. With no grid the untuned estimator is a candidate, and if it wins, the weights in
`best_params_` are None. The default score is the log loss where there are probabilities, and
otherwise accuracy, R^2, the pinball loss, the deviance or, for robust losses, the absolute error.
With a number of folds and no grid, the samples' values decide the folds, and not their order.

**`BallNoveltyDetector`** works on z-scores, unless you give a linear kernel, a `gamma` or a kernel
object. Without `C` it encloses every training point, so train it on clean data.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
