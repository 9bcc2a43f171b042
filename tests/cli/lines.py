"""The two ways to read the trial's table."""

SCORES = "trial.csv --target score --task site --ignore outcome"
CLASSES = "trial.csv --target outcome --task site --ignore score"
