import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    # Parallel workers inherit this; a BLAS pool in each would only fight for the same cores.
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public data sets. Tests that ask for it skip where it is absent."""
    beside_the_checkout = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MTLOPT_DATA", beside_the_checkout))
    if not folder.is_dir():
        pytest.skip("no public data: set MTLOPT_DATA to its folder")
    return folder
