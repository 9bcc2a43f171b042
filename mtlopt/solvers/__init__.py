"""Algorithms. They propose points, and the problem judges them."""
