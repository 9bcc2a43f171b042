"""Sums with a smooth loss whose samples stay in Dask's partitions."""
