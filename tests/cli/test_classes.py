"""An estimator's saved model of several classes, on the command line."""

import numpy as np
import pandas as pd
import pytest

from mtlopt import estimators as E
from tests.estimators.samples import sites


@pytest.mark.parametrize("loss", ["multinomial", "logistic"])
def test_a_model_of_three_classes_predicts_scores_and_shows(run, loss):
    X, y = sites()
    X["arm"] = np.resize(["drug", "placebo", None], len(X))
    grade = pd.qcut(y, 3, labels=False).astype(float)
    model = E.MultiTaskClassifier(task="site", loss=loss).fit(X, grade)
    model.solution_.save("grades.mtl")
    X.assign(grade=grade).to_csv("rows.csv", index=False)
    predicted = run("predict grades.mtl rows.csv --probabilities --json").json
    chances = np.column_stack([predicted[f"probability={k}"] for k in range(3)])
    assert chances == pytest.approx(model.predict_proba(X))
    assert predicted["prediction"] == model.predict(X).tolist()
    assert predicted["score"] == pytest.approx(model.decision_function(X).max(axis=1))
    scored = run("score grades.mtl rows.csv --target grade --json").json
    assert scored["overall"] == {"rows": len(X), "accuracy": model.score(X, grade)}
    assert "for each of 3 classes" in run("show grades.mtl --coefficients table.csv").out
    assert pd.read_csv("table.csv", index_col=0).shape == model.coefficients().shape
