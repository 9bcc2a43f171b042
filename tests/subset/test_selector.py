"""CIPSelector inside scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from mtlopt.estimators.selector import CIPSelector
from tests.subset import instances
from tests.subset.instances import best_regression, labelled


@parametrize_with_checks([CIPSelector(k=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix, pd.DataFrame])
def test_multi_label_selection_is_the_formulations(form):
    X, C = labelled(multi_label=True)
    selector = CIPSelector(k=3).fit(form(X), form(C))
    assert selector.solution_.objective == pytest.approx(best_regression(X, C, 3, 1, "sample"))
    assert selector.gap_ <= 1e-6
    assert sorted(selector.ranking_) == list(range(1, 9))
    assert np.array_equal(selector.get_support(), selector.ranking_ <= 3)
    assert selector.transform(form(X)).shape == (40, 3)


def test_a_grid_search_over_a_pipeline_keeps_column_names():
    X, C = labelled(n=90, d=12, classes=5, correlation=0)
    table = pd.DataFrame(X).add_prefix("gene")
    labels = pd.Series(np.array(list("vwxyz"))[C.argmax(axis=1)])
    search = GridSearchCV(make_pipeline(CIPSelector(), SVC()), {"cipselector__k": [1, 6]}, cv=3)
    selector = search.fit(table, labels).best_estimator_[0]
    assert selector.k == 6
    assert tuple(selector.get_feature_names_out()) == selector.solution_.model.feature_names


@pytest.mark.filterwarnings("ignore:Features .* are constant")
@pytest.mark.parametrize("name", ["lung_small", "warpAR10P"])
def test_the_defaults_clearly_beat_select_k_best(data_folder, name):
    X, y = instances.matlab(data_folder, name)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    ours, theirs = (
        cross_val_score(make_pipeline(s, StandardScaler(), SVC(kernel="linear")), X, y, cv=folds)
        for s in (CIPSelector(), SelectKBest(k=20))
    )
    assert ours.mean() > theirs.mean() + 0.05
