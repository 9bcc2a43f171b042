"""Comparing models on repeated splits, each tuned inside its own training part."""
