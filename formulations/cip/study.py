"""The CIP paper's experiments: python -m formulations.cip.study DATA_FOLDER

Rewrites the results in README.md. Scaling, tuning and selection see training rows only.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from sklearn.metrics import hamming_loss, jaccard_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

import mtlopt as mo
from formulations.cip.methods import MULTI_LABEL, SELECTORS, Selector, Setting
from formulations.reporting import Output, require_sets, study_parser
from mtlopt import formulations as F
from mtlopt.arrays import Array

#: The method, the data, the measure, x and the value.
Result: TypeAlias = tuple[str, str, str, int, float]

SINGLE_LABEL_SETS = ("colon", "lung_small", "warpAR10P")
MULTI_LABEL_SETS = ("emotions", "medical", "enron")
SIZES, MULTI_LABEL_SIZES, TABLED_SIZE = (5, 10, 20, 35, 50), (10, 20, 50), 20
SWEEP, INFORMATIVE, REPEATS = (30, 60, 120, 200, 300), 5, 10
CLASSIFIERS = {
    "linear SVM": SVC(kernel="linear"),
    "naive Bayes": GaussianNB(),
    "3-NN": KNeighborsClassifier(3),
}


def planted_features(n: int, m: int, seed: int) -> tuple[Array, Array, Array]:
    """Four classes, m Gaussian features, and the five of them whose class means differ."""
    rng = np.random.default_rng([n, m, seed])
    C = np.eye(4)[np.arange(n) % 4]
    X, informative = rng.standard_normal((n, m)), rng.permutation(m)[:INFORMATIVE]
    means = rng.standard_normal((4, INFORMATIVE))
    X[:, informative] += 0.3 * C @ ((means - means.mean(axis=0)) / means.std(axis=0))
    return standardised(X, X)[0], C, informative


def synthetic_ranks() -> Iterator[Result]:
    sweeps = [("rows n, at m = 50", n, n, 50) for n in SWEEP]
    sweeps += [("features m, at n = 300", m, 300, m) for m in SWEEP]
    for (sweep, x, n, m), seed in product(sweeps, range(REPEATS)):
        Z, C, informative = planted_features(n, m, seed)
        for name, selector in SELECTORS.items():
            ranks = np.argsort(selector.order(Z, C, INFORMATIVE)) + 1
            yield name, sweep, "mean rank", x, ranks[informative].mean()


def standardised(train: Array, test: Array) -> tuple[Array, Array]:
    """Both z-scored by the training rows, without the columns that are constant there."""
    varies = np.ptp(train, axis=0) > 0
    mean, spread = train[:, varies].mean(axis=0), train[:, varies].std(axis=0)
    return (train[:, varies] - mean) / spread, (test[:, varies] - mean) / spread


def splits(X: Array, C: Array, folds: int) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Standardised training features, their labels, and the same for the test rows."""
    splitter = StratifiedKFold if is_single_label(C) else KFold
    for train, test in splitter(folds, shuffle=True, random_state=0).split(X, C.argmax(axis=1)):
        Z, Z_test = standardised(X[train], X[test])
        yield Z, C[train], Z_test, C[test]


def is_single_label(C: Array) -> bool:
    return bool(np.all(C.sum(axis=1) == 1))


def held_out_scores(Z: Array, C: Array, Z_test: Array, C_test: Array) -> dict[str, float]:
    """Each classifier's accuracy, or the scores of binary relevance. The first is for tuning."""
    if is_single_label(C):
        y, y_test = C.argmax(axis=1), C_test.argmax(axis=1)
        return {name: 100 * c.fit(Z, y).score(Z_test, y_test) for name, c in CLASSIFIERS.items()}
    predicted = np.tile(C[0], (len(Z_test), 1))
    for label in np.flatnonzero(np.ptp(C, axis=0)):
        predicted[:, label] = LinearSVC(dual=False, tol=1e-2).fit(Z, C[:, label]).predict(Z_test)
    return {
        "accuracy": 100 * jaccard_score(C_test, predicted, average="samples"),
        "Hamming loss": 100 * hamming_loss(C_test, predicted),
    }


def tuned_setting(selector: Selector, Z: Array, C: Array) -> Setting:
    """The setting that does best on a third of the training rows, held out."""
    if len(selector.settings) == 1:
        return selector.untuned
    fitting, labels, held, held_labels = next(splits(Z, C, 3))

    def score(setting: Setting) -> float:
        (J,) = selector.choose(fitting, labels, [TABLED_SIZE], setting)
        return next(iter(held_out_scores(fitting[:, J], labels, held[:, J], held_labels).values()))

    return max(selector.settings, key=score)


def cross_validated(
    name: str, X: Array, labels: Array, methods: Iterable[str], sizes: Sequence[int], folds: int
) -> Iterator[Result]:
    for (Z, C, Z_test, C_test), method in product(splits(X, labels, folds), methods):
        selector = SELECTORS[method]
        supports = selector.choose(Z, C, sizes, tuned_setting(selector, Z, C))
        for k, J in zip(sizes, supports, strict=True):
            scores = held_out_scores(Z[:, J], C, Z_test[:, J], C_test)
            if k == TABLED_SIZE:
                scores["redundancy"] = F.class_redundancy(Z, C, J)
                scores["residual"] = F.residual_class_correlation(Z, C, J)
            yield from ((method, name, measure, k, value) for measure, value in scores.items())


def load(path: Path) -> tuple[Array, Array]:
    data = mo.read(path)
    X, y = data.X.toarray() if sp.issparse(data.X) else data.X, np.squeeze(data.y)
    return X, (y[:, None] == np.unique(y) if y.ndim == 1 else y).astype(float)


def real_results(folder: Path) -> Iterator[Result]:
    for name in SINGLE_LABEL_SETS:
        yield from cross_validated(name, *load(folder / name / f"{name}.mat"), SELECTORS, SIZES, 5)
    for name in MULTI_LABEL_SETS:
        X, C = load(folder / name / f"{name}.arff")
        yield from cross_validated(name, X, C, MULTI_LABEL, MULTI_LABEL_SIZES, 3)


def averaged(records: Iterable[Result]) -> pd.DataFrame:
    table = pd.DataFrame(records, columns=["method", "data", "measure", "x", "value"])
    return table.groupby(["method", "data", "measure", "x"], sort=False, as_index=False).mean()


def write_table(
    output: Output, name: str, results: pd.DataFrame, heading: str, digits: int
) -> None:
    """A row for each method, and a column for each distinct `heading`, formatted from a result."""
    results = results.assign(column=[heading.format(**row) for row in results.to_dict("records")])
    table = results.pivot_table("value", "method", "column", sort=False)
    table = table[results.column.unique()]
    rows = [
        [method, *("" if np.isnan(x) else f"{x:.{digits}f}" for x in values)]
        for method, values in table.iterrows()
    ]
    output.table(name, ["Method", *table.columns], rows)


def write_figure(
    output: Output,
    name: str,
    results: pd.DataFrame,
    x_label: str | None,
    unit: str,
    scale: str = "linear",
) -> None:
    with output.figure(name, (11, 1 + 3 * results.measure.nunique())) as figure:
        draw(figure, results, x_label, unit, scale)


def draw(figure: Figure, results: pd.DataFrame, x_label: str | None, unit: str, scale: str) -> None:
    """A panel for each measure and data set, with a line for each method."""
    measures, sets = results.measure.unique(), results.data.unique()
    panels = figure.subplots(len(measures), len(sets), squeeze=False)
    for panel, (measure, data) in zip(panels.flat, product(measures, sets), strict=True):
        shown = results[(results.measure == measure) & (results.data == data)]
        for method, line in shown.groupby("method", sort=False):
            index = list(SELECTORS).index(method)
            style = {"lw": 2.2, "marker": "o"} if method.startswith("CIP") else {"ls": "--"}
            panel.plot(line.x, line.value, color=f"C{index}", label=method, ms=4, **style)
        panel.set(ylabel=measure + unit, yscale=scale)
        panel.set(xlabel=x_label or data, title=data if x_label else "")
        if scale == "log":
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
            panel.yaxis.set(major_formatter="{x:g}", minor_formatter="")
        panel.grid(alpha=0.3)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)


def report(output: Output, ranks: pd.DataFrame, real: pd.DataFrame) -> None:
    table, figure = partial(write_table, output), partial(write_figure, output)
    figure("ranks", ranks, None, " of the informative features", scale="log")
    ends = ranks[ranks.x.isin([SWEEP[0], SWEEP[2], SWEEP[-1]])]
    table("ranks", ends.assign(data=ends.data.str.split().str[1].str[0]), "{data} = {x}", 1)
    single, multi = real[real.measure.isin(CLASSIFIERS)], real[real.data.isin(MULTI_LABEL_SETS)]
    multi = multi[multi.measure.isin(["accuracy", "Hamming loss"])]
    figure("accuracy", single, "features chosen", " accuracy (%)")
    figure("multi-label", multi, "features chosen", " (%)")
    table("accuracy", single[single.x == TABLED_SIZE], "{data}, {measure}", 1)
    table("multi-label", multi[multi.x == TABLED_SIZE], "{data}, {measure}", 2)
    table("redundancy", real[real.measure == "redundancy"], "{data}", 4)
    table("residual", real[real.measure == "residual"], "{data}", 2)


def main() -> None:
    parser = study_parser(__doc__, __file__)
    arguments = parser.parse_args()
    require_sets(parser, arguments.data_folder, SINGLE_LABEL_SETS + MULTI_LABEL_SETS)
    output = Output(arguments.output, "cip")
    with threadpool_limits(1):
        report(output, averaged(synthetic_ranks()), averaged(real_results(arguments.data_folder)))


if __name__ == "__main__":
    main()
