import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data_directory():
    directory = os.environ.get("SEQHMM_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("SEQHMM_DATA does not name a directory of real data")
    return Path(directory)
