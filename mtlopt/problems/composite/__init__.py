"""Sums of terms over matrix blocks."""
