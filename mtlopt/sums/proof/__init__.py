"""The steps of the check, in the order to read them. A mistake here could make a bound false.

witness.py          what is claimed
objective.py        the upper bound: the objective at a feasible point
branches.py         maxima, bounds and constants, and the plain sum that is their Lagrangian
exact_dual.py       the box that holds an exactly feasible dual, from the next three
basic_duals.py      the entries of the duals that can be solved for directly
free_directions.py  the equations that they leave
correction.py       how far the duals move to solve those, by a least singular value
task_columns.py     the same equations where they are many: a block for each task, and a border
task_correction.py  the same correction for those
aliasing.py         the one convention, for columns that are dependent to within rounding
rays.py             infeasible, unbounded, or without a minimum
"""
