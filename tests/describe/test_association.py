import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from lsbh_gpu.describe.association import compute_association, encode_covariate


def test_compute_association_matches_reference_effects():
    rng, rows = np.random.default_rng(0), np.arange(2000)
    branches = rng.integers(2, size=2000)
    numbers = branches + rng.normal(size=2000)
    result = compute_association(encode_covariate(pd.Series(numbers)), rows, branches, ["a", "b"])
    assert result.effect == pytest.approx(2 * roc_auc_score(branches, numbers) - 1)
    result = compute_association(encode_covariate(pd.Series(numbers > 0.5)), rows, branches, ["a", "b"])
    assert result.effect == pytest.approx(matthews_corrcoef(branches, numbers > 0.5), abs=0.002)


@pytest.mark.parametrize("kind", ["rare levels", "codes", "skewed"])
def test_compute_association_controls_type_one_error(kind):
    rng, branches = np.random.default_rng(0), (np.arange(40) < 6).astype(int)
    make_values = {
        "rare levels": lambda: np.char.add("b", rng.geometric(0.35, 40).astype(str)),
        "codes": lambda: rng.integers(4, size=40),
        "skewed": lambda: rng.lognormal(size=40),
    }[kind]
    results = [
        compute_association(encode_covariate(pd.Series(make_values())), np.arange(40), branches, ["a", "b"])
        for _ in range(300)
    ]
    assert np.mean([result.p_value <= 0.05 for result in results]) < 0.08
