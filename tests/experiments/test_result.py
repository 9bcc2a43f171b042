import io

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mtlopt as mo
from mtlopt.experiments.statistics import corrected_p_value

NAMES = ["a_1 & $b$", r"[\x] 5% <2", "pooled"]
SCORES = np.array([[1.0, 2.0, 1.0], [1.5, 1.4, 3.0], [0.5, 2.5, 2.0], [1.0, 1.7, 2.4]])


def comparison(scores=SCORES, greater_is_better=False):
    frame = pd.DataFrame(scores, columns=NAMES)
    baselines = pd.DataFrame(scores[:, :2] + 3, columns=["pooled", "independent"])
    splits = [(np.arange(8), np.arange(8, 10))] * len(scores)
    return mo.ModelComparison("mse", greater_is_better, frame, baselines, frame, {}, {}, splits, {})


def test_the_table_against_the_paired_t_test_rescaled():
    table = comparison().table
    assert table["mean"].tolist() == pytest.approx([1.0, 1.9, 2.1])
    assert table["std_error"].tolist() == pytest.approx(stats.sem(SCORES))
    assert table["rank"].tolist() == [1.375, 2.25, 2.375]
    # The variance grows by 1 + J n_test / n_train, which is 2. Student's tail is a beta integral.
    t = stats.ttest_rel(SCORES[:, 1], SCORES[:, 0]).statistic / 2**0.5
    tail = float(mpmath.betainc(1.5, 0.5, 0, 3 / (3 + t * t), regularized=True))
    assert table["p_value"].tolist()[:2] == pytest.approx([1, tail], rel=1e-12)
    flipped = comparison(greater_is_better=True).table
    assert flipped["rank"].tolist() == [2.625, 1.75, 1.625] and flipped["p_value"].iloc[2] == 1


def test_the_correction_keeps_false_discoveries_rare_where_the_plain_test_does_not():
    """Two fixed models that are equally good, on random test sets from 300 data sets."""
    rng, plain, corrected = np.random.default_rng(0), [], []
    for gains in rng.standard_normal((300, 100)):
        differences = rng.permuted(np.tile(gains, (15, 1)), axis=1)[:, :30].mean(axis=1)
        plain.append(stats.ttest_1samp(differences, 0).pvalue)
        corrected.append(corrected_p_value(differences, 30 / 70))
    assert 0.02 < np.mean(np.less(corrected, 0.05)) < 0.08 and np.mean(np.less(plain, 0.05)) > 0.3


def test_names_stay_text_and_the_baselines_stand_apart():
    found = comparison()
    rows = found.to_latex().splitlines()
    assert rows[4].startswith(r"a\_1 \& \$b\$ & $\mathbf{1.00 \pm 0.20}$ & $1.38$")
    assert rows[5].startswith(r"{[}\textbackslash{}x] 5\% \textless{}2 & $1.90 \pm 0.23$")
    assert "baseline" not in found.to_latex() and "baseline" in found.to_latex(baselines=True)
    figure = found.plot()
    figure.savefig(io.BytesIO())
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels == [*NAMES, "pooled baseline", "independent baseline"]
    assert found.p_value(NAMES[0], "independent") < 0.05 < found.p_value(NAMES[0], "pooled")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scores", [SCORES[:1], np.zeros((3, 3))])
def test_one_split_or_equal_scores_still_show(scores):
    found = comparison(scores)
    assert "nan" not in repr(found) + found.to_latex() and found.plot()
    assert not (found.table["p_value"] < 1).any()
