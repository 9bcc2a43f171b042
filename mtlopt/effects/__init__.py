"""Random effects: their prior, their posterior, and their variances by REML."""
