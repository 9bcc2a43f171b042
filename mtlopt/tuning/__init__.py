"""Choosing regularisation weights by cross-validation."""
