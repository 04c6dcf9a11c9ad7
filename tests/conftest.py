import os
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from lsbh_gpu.backends import get_backend

# scikit-learn 1.6 cannot import its estimator checks beside anndata's array-api-compat unless this variable
# is set. SciPy is imported first, so that it does not see the variable.
import_module("scipy.stats")
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("SCIPY_ARRAY_API", "1")
    import_module("sklearn.utils._testing")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def backend():
    """Return the backend under test: the GPU where one works."""
    return get_backend("auto")


@pytest.fixture(scope="session")
def real_data():
    """Return the directory of real data sets, which is not part of the repository."""
    directory = Path(os.environ.get("LSBH_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("set LSBH_DATA to the directory of real data sets")
    return directory
