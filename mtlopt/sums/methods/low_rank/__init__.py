"""A smooth loss under a nuclear norm, for a large block W = U diag(s) V' of low rank:

    min  f(W, b) + a |W|_*,    f = loss(X W + b) + c |W|^2

Let G be the gradient of f in W. Then W is optimal if U'G = -a V', G V = -a U and |G|_2 <= a. No
step takes the SVD of W or of G. A round is:

1. L-BFGS on two factors, W = L R', with (|L|^2 + |R|^2) / 2 for |W|_* (Burer and Monteiro, 2003).
2. U and V gain the singular vectors of G, orthogonal to their own, whose values exceed a.
3. Proximal gradient steps on the small S of W = U S V' (Hsieh and Olsen, 2014), which drop the
   vectors that are not needed.

The duality gap grows with |G|_2 - a. That is of first order in the error of S, and of second order
in those of U and V, so step 3 spares step 1 half of its digits.
A small a is reached by continuation, from a share of the first |G|_2.

`smooth_part.py` has f, `steps.py` the steps, and `method.py` the rounds and when they suit.
"""
