"""Reading tasks, point sets and rows to predict from files."""

from mtlopt.data.readers.inputs import read_inputs, read_points
from mtlopt.data.readers.training import read

__all__ = ["read", "read_inputs", "read_points"]
