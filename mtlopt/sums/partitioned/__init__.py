"""Sums with a smooth loss whose samples stay in Dask's partitions.

The proof, in the order to read it: `coordinates` makes each task's loss a function of a few
variables; `workers` sums a box of its duals in one pass; `minorant` turns those sums into a convex
function below the loss; and `judge` has the sums' own check bound the sum with that function.
`losses` asks for the passes. Only `proximal_newton` and `quadratic_model` are not trusted.
"""
