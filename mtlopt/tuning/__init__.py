"""Choosing regularisation weights by cross-validation.

**Folds** have equal shares of every task and class, and a sample of a label matrix goes by its
rarest label. A sample is never held out if it is the only one of its task, class or label, or the
only event or count above zero; with free intercepts, that holds within each task. A task's only
group stays in training, unless that leaves too few groups, and then whole tasks are held out. The
model must predict from the samples that it was given, so change features with `Tasks.standardized`
or `Tasks.transformed`.

**Scores** count sample weights, and leave out a fold on which they are undefined. "relative_loss"
is each target's loss as a share of that of predicting its mean. "auc" is averaged over the tasks
that hold both classes. Cox's loss is scored by what the test samples add to the training samples'
partial likelihood, as Verweij and van Houwelingen proposed.

**The search** moves in the weights' logarithms, first all together and then each alone. On a line
it walks outward while the score does not fall, and then tries the top of a parabola. It stops when
no line gains a tenth of the score's standard error. Each solve starts from the best point's. Where
a fold holds out 100 samples or more, a point first runs on a third of the folds, and skips the rest
if it clearly gains nothing; its score is then the best point's plus their paired difference. From
500 samples, a rough search on one fold comes first.

**A grid's** longest list is solved as a warm-started path, in your order, with a warning if a
non-zero end wins. Workers factorise the data again for each point of a search, so they help only
where solves are slow.

Balls, feature selections, `msmtfl`, `top_down_tree` and `random_effects` are refused: they predict
no targets, return no `Problem`, or leave no weight to tune.
"""
