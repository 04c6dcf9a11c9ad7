import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu.describe import confounders, short_rules
from tests.fitted import make_fitted_model, make_shifted_groups

TWO_GROUPS = np.arange(60) % 2


def test_select_first_replicates_leaves_results_unchanged_by_copies():
    X = np.random.default_rng(0).standard_normal((60, 500))
    unreplicated_model = make_fitted_model(X, TWO_GROUPS)
    replicated_model = make_fitted_model(
        np.repeat(X, 3, axis=0), TWO_GROUPS, subjects=np.repeat(np.arange(60), 3)
    )
    annotations = pd.DataFrame({"age": X[:, 0]})
    assert short_rules(replicated_model, np.repeat(X, 3, axis=0))["agreement"].equals(
        short_rules(unreplicated_model, X)["agreement"]
    )
    associations = confounders(
        replicated_model, np.repeat(X, 3, axis=0), annotations.loc[annotations.index.repeat(3)]
    )
    assert (
        associations["p_value"].iloc[-1]
        == confounders(unreplicated_model, X, annotations)["p_value"].iloc[-1]
    )


def test_restore_training_data_gives_equal_results_for_sparse_and_dense():
    X = np.maximum(make_shifted_groups(TWO_GROUPS), 0)
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    X[:, -1], X[:, -2] = np.nan, 0
    model = make_fitted_model(X, TWO_GROUPS)
    for describe_model in short_rules, confounders:
        pd.testing.assert_frame_equal(describe_model(model, sparse.csr_array(X)), describe_model(model, X))
    assert short_rules(model, X)["agreement"].min() > 0.85


@pytest.mark.parametrize("describe_model", [short_rules, confounders])
def test_restore_training_data_rejects_other_data_and_loaded_models(describe_model):
    X = make_shifted_groups(TWO_GROUPS)
    model = make_fitted_model(X, TWO_GROUPS)
    with pytest.raises(ValueError, match="has 59 samples"):
        describe_model(model, X[1:])
    with pytest.raises(ValueError, match="same order"):
        describe_model(model, X[::-1])
    loaded = copy.copy(model)
    del loaded.parts_
    with pytest.raises(ValueError, match="loaded model"):
        describe_model(loaded, X)
