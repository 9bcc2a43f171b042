"""M'M by dense blocks is the plain product."""

import numpy as np
import pytest
import scipy.sparse as sp

from mtlopt.linalg.blocks import gram


def test_blocks_that_share_a_border_are_added_up():
    rng = np.random.default_rng(0)
    own = sp.block_diag([rng.normal(size=(80, 30)) for _ in range(10)])
    M = sp.vstack([sp.hstack([own, rng.normal(size=(800, 30))]), sp.eye_array(330)], format="csr")
    M = sp.csr_array(M)[rng.permutation(1130)]
    assert gram(M).toarray() == pytest.approx(M.toarray().T @ M.toarray(), abs=1e-11)
