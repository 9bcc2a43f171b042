"""Linear algebra that only this family needs."""
