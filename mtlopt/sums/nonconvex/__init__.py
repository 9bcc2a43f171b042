"""Sums that are solved in convex stages."""
