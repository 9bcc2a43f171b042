"""Verdicts on answers, solvers and terms.

**The bound** and the best known point come from our fast solver, run to a hundredth of `tol`. With
no candidate, the fast solver and the reference must both be proved. A shortfall that rounding an
exact `alpha` or `center` to float64 could explain is inconclusive; to settle it, centre the data.

**Constraints.** An entry's miss is a share of the larger of |A||x| and |c|. Where c is 0, it may be
a share of the size that the data suggest for the entry, so that rounding noise at zero passes. That
size is never more than would matter to a constraint with a constant, nor more than 1,000 times the
larger of the answer's largest entry and the least such size. For an `alpha`, a miss at zero is a
share of its largest entry, and also counts by how far it moves the model. A nearly feasible answer
passes only if it is within `tol` both as it stands and at a feasible point nearby.

**A cause** is named only if the answer is optimal for the mistaken problem within `tol`, and within
a thousandth of its miss on the true one. For a sum, these are tried: a penalty on columns, entries
or squares; a dropped first or last sample; ignored sample weights, offsets, censoring or
constraints; ignored or squared edge weights; an unoriented incidence matrix; `1 - tau`; and a
transposed answer. Other regularisation weights are tried alone, or with a mean for a sum, a
penalised intercept, standardised columns or swapped blocks; no other pair of faults is named. For a
kernel machine they are another `C`, `lam` or `gamma`, a wrong bias or coupling, and a signed or
unnormalised `alpha`. For a ball they are R^2 for R and a mishandled `delta` or `alpha`, and for a
selection, one-based indices and another `ridge` or `lam`.

Some answers would fit a cause by chance, so fewer are tried. If only the zeros are wrong, only
another penalty is named. Under a linear constraint, or where an unfinished answer would fit some
weights too, only multiples of 2, 1/2 or a count of samples or tasks are. Fitting a kernel machine's
parameter takes three distinct entries of `alpha` off their bounds, or two at the upper bound for
`C`. A *hint* is a usual mistake under which the gap falls fourfold and below 1%.

**The suite** fixes at 0.5 an argument that scales no term of its own. A solver that takes `tol` or
`max_iter` is judged at its own defaults, or else at 1e-12 and 20,000, and a failing instance is run
again from 1e-3 and 20 for the trend.
"""
