import os
from pathlib import Path

import numpy as np
import pytest

os.environ["MPLBACKEND"] = "Agg"
# The tests' many models stay out of the user's own cache.
os.environ.setdefault("SYMOPT_CACHE_DIR", str(Path(__file__).absolute().parents[1] / "build" / "test-cache"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)
