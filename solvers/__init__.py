"""The bench: our solvers and their peers, each scored by the problem's own certificate."""
