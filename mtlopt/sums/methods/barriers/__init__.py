"""A barrier for each kind of piece."""

from mtlopt.arrays import Array
from mtlopt.functions.pieces import Balls, Intervals, Piece, Smooth
from mtlopt.sums.methods.barriers.barrier import Barrier
from mtlopt.sums.methods.barriers.orthant import IntervalBarrier, MaximumBarrier
from mtlopt.sums.methods.barriers.second_order import ConeBarrier
from mtlopt.sums.methods.barriers.semidefinite import NuclearBarrier
from mtlopt.sums.methods.barriers.smooth import NoBarrier


def barrier_of(
    piece: Piece, weight: float, z: Array, size: Array, mu: float, softness: float
) -> Barrier:
    """For a piece times its summand's weight, with all products near mu. z is of about `size`.

    An equation may be off by that share of its size, for a dual of the first iterate's size.
    """
    if isinstance(piece, Intervals):
        return IntervalBarrier(piece, weight, z, size, mu, softness)
    if isinstance(piece, Balls):
        return (ConeBarrier if piece.is_euclidean else MaximumBarrier)(piece, weight, z, mu)
    if isinstance(piece, Smooth):
        return NoBarrier(piece, weight, mu)
    return NuclearBarrier(piece, weight, z, mu)
