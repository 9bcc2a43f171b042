"""A sparse label matrix stays sparse, and a problem too large for memory is refused."""

import pickle
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt import memory
from mtlopt.data.tasks import altered

W = mo.Block("W")
RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(30, 4)), RNG.random((30, 3)) < 0.3


@contextmanager
def in_little_memory(monkeypatch):
    monkeypatch.setattr(memory, "_system_bytes", lambda: 16e9)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 5e7  # a byte for each target would be 1e9
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def extreme():
    n, T = 100_000, 10_000
    Y = sp.csr_array((np.ones(n, bool), RNG.integers(T, size=n), np.arange(n + 1)), (n, T))
    return RNG.normal(size=(n, 2)), Y


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.coo_array, sp.lil_array])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_sparse_labels_are_the_dense_ones(kind, dtype):
    given = kind(LABELS.astype(dtype))
    data, plain = mo.Tasks(X, given), mo.Tasks(X, LABELS.astype(dtype))
    for ours, theirs in (data, plain), (data.take([4, -1, 4]), plain.take([4, -1, 4])):
        copy = pickle.loads(pickle.dumps(ours))
        assert sp.issparse(copy.sparse_y) and theirs.sparse_y is None
        assert (copy.y.dtype, copy.y.tolist()) == (theirs.y.dtype, theirs.y.tolist())
        assert not (copy.y.flags.writeable or copy.sparse_y.data.flags.writeable)


def test_a_fit_is_the_same_and_the_input_is_not_kept():
    given = sp.csr_array(np.where(np.eye(30, 3), np.nan, LABELS))
    both = mo.Tasks(X, given), mo.Tasks(X, given.toarray())
    given.data[:] = 7
    ours, theirs = (mo.Problem(mo.logistic_loss(d, W) + mo.ridge(W)).solve() for d in both)
    assert ours.objective == theirs.objective and both[0].observed.sum() == 87
    assert altered(both[0], y=np.ones((30, 3))).take([0]).y.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize(
    ("Y", "task", "cause"),
    [
        ([[0, 0], [0, np.inf]], None, "infinite value at row 1, column 1"),
        ([[np.nan] * 2] * 2, None, "every target is NaN"),
        ([[0, 1j], [0, 0]], None, "complex"),
        ([[0, 1]], None, "y has 1 rows, but X has 2"),
        ([[0, 1], [1, 0]], [0, 1], "a vector when task is given"),
    ],
)
def test_bad_sparse_targets_are_named(Y, task, cause):
    with pytest.raises(ValueError, match=cause):
        mo.Tasks(X[:2], sp.csr_array(np.array(Y)), task)


def test_a_billion_labels_are_held_and_cut_up(extreme, monkeypatch):
    with in_little_memory(monkeypatch):
        data = mo.Tasks(*extreme).standardized()
        assert data.take(np.arange(100_000) < 50_000).sparse_y.nnz == 50_000
        assert data.take(slice(5)).y.sum() == 5


def test_a_file_of_many_labels_is_read(tmp_path, monkeypatch):
    (path := tmp_path / "train.txt").write_text("10000 3 100000\n" + "7,99999,7 2:1\n" * 10_000)
    mo.read(path)  # loads the parser
    with in_little_memory(monkeypatch):
        data = mo.read(path)
    assert (data.n_tasks, data.sparse_y.nnz, data.sparse_y.max()) == (100_000, 20_000, 1)
    assert data.sparse_y[[5]].indices.tolist() == [7, 99_999]


def test_predictions_that_cannot_fit_are_refused_with_their_size(extreme, monkeypatch):
    from mtlopt.estimators import LowRankRowSparseRegressor

    data = mo.Tasks(*extreme)
    for make in (
        lambda: mo.logistic_loss(data, W),
        lambda: F.multi_task_lasso(data),
        lambda: F.frmtl(data, 1, mo.Linear(), mo.Star(1)),
        lambda: LowRankRowSparseRegressor().fit(*extreme),
    ):
        size = r"100,000 x 10,000 predictions .* (96|160)\.0 GB, and there are 16\.0"
        with in_little_memory(monkeypatch), pytest.raises(ValueError, match=size):
            make()


def test_only_known_targets_count_in_full(monkeypatch):
    monkeypatch.setattr(memory, "_system_bytes", lambda: 8 * 10 * 3000)
    Y = np.ones((1000, 3))
    with pytest.raises(ValueError, match="1,000 x 3 predictions"):
        mo.squared_loss(mo.Tasks(np.ones((1000, 1)), Y), W)
    Y[100:] = np.nan
    assert mo.Problem(mo.squared_loss(mo.Tasks(np.ones((1000, 1)), Y), W)).solve().objective < 1e-20


def test_copies_of_x_for_missing_targets_are_counted(monkeypatch):
    monkeypatch.setattr(memory, "_system_bytes", lambda: 1e6)
    data = mo.Tasks(np.ones((100, 100)), np.where(np.eye(100, 20), np.nan, 1.0))
    with pytest.raises(ValueError, match=r"each task gets a copy .* 1,980 in all"):
        mo.Problem(mo.squared_loss(data, W))


def test_running_out_in_a_solve_is_explained():
    def greedy(problem):
        yield {"W": np.empty(1 << 57)}

    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, LABELS), W))
    with pytest.raises(ValueError, match=r"cannot fit in memory: .*Unable to allocate"):
        problem.solve(method=greedy)
