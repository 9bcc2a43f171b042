import pytest


@pytest.fixture(autouse=True)
def one_thread():
    """On a few rows, Dask's pool of threads only costs time."""
    dask = pytest.importorskip("dask")
    with dask.config.set(scheduler="synchronous"):
        yield
