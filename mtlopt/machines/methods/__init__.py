"""A kernel machine's algorithms. Each runs alone, and only the tables of `auto.py` join them.

nystrom.py         "nystrom": Newton's method at a growing rank. Uses pivots.py, remainder.py,
                   budget.py, sampled_system.py and, for small subtrees, blocks.py
decomposition.py   "decomposition": coordinate descent on working sets of the dual. Uses
                   subproblem.py, projected_newton.py and score_cache.py
kernel_ridge.py    "direct": one linear system
frmtl_cvm.py       "cvm": the core vector machine
linear_kernel.py   "newton_cg" and "dual_coordinate_descent". Newton's equations are solved by
                   newton_system.py and tree_elimination.py
orthogonal.py      "interior_point", "qr_newton" and "rotated_newton", for explicit features whose
                   products cancel. Uses dense_qr.py and nearest_plane.py
kinks.py           no method: it restates a loss of many kinks for all of them
"""
