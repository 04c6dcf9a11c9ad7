import numpy as np
import pytest
from scipy import sparse

from bench import tie_scenarios
from lsbh_gpu.algorithms.preprocessing.observations import assign_observation_ids
from lsbh_gpu.data.feature_matrix import FeatureMatrix
from lsbh_gpu.model.notices import Notice, NoticeKind


@pytest.mark.parametrize("convert_storage", [np.asarray, sparse.csr_array])
def test_assign_observation_ids_merges_duplicates_within_class(backend, convert_storage):
    X = np.random.default_rng(0).standard_normal((20, 4))[[*range(20), 3, 3, 7]]
    ids, notices = assign_observation_ids(
        FeatureMatrix(backend, convert_storage(X)), np.arange(23) == 22, None
    )
    assert ids.tolist() == [*range(20), 3, 3, 20]
    assert notices == [Notice(NoticeKind.DUPLICATES_MERGED, {"row_count": 23, "duplicate_count": 2})]


@pytest.mark.parametrize("copy_count", [1, 2])
def test_assign_observation_ids_keeps_coincident_discrete_rows(backend, copy_count):
    X = np.tile(np.random.default_rng(0).integers(0, 5, (500, 3)).astype(float), (copy_count, 1))
    assert assign_observation_ids(FeatureMatrix(backend, X), None, None)[0].max() + 1 == 500


@pytest.mark.parametrize("copy_count", [1, 2])
@pytest.mark.parametrize("item_count", [8, 20, 100])
def test_assign_observation_ids_keeps_coincident_dependent_items(backend, item_count, copy_count):
    X = tie_scenarios.make_latent_classes(np.random.default_rng(0), p=item_count, error_rate=0.03).X
    ids = assign_observation_ids(FeatureMatrix(backend, np.tile(X, (copy_count, 1))), None, None)[0]
    assert ids.max() + 1 == len(X)


def test_assign_observation_ids_merges_duplicates_with_binary_columns(backend):
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_normal((50, 3)), rng.integers(2, size=(50, 4))][[*range(50), *range(10)]]
    assert assign_observation_ids(FeatureMatrix(backend, X), None, None)[0].tolist() == [
        *range(50),
        *range(10),
    ]


def test_assign_observation_ids_joins_subjects_that_share_a_row(backend):
    X = np.random.default_rng(0).standard_normal((5, 30))[[0, 1, 1, 2, 3, 4]]
    ids, notices = assign_observation_ids(FeatureMatrix(backend, X), None, np.array([0, 0, 1, 1, 2, 3]))
    assert ids.tolist() == [0, 0, 0, 0, 1, 2]
    assert [notice.kind for notice in notices] == [
        NoticeKind.DUPLICATES_MERGED,
        NoticeKind.REPLICATES_AVERAGED,
    ]


def test_assign_observation_ids_keeps_zero_rows_of_panel(backend):
    X = np.random.default_rng(0).normal(10, 1, (40, 12))
    X[::2], X[3] = 0, X[1]
    ids = assign_observation_ids(FeatureMatrix(backend, X), None, None)[0]
    assert ids.tolist() == [0, 1, 2, 1, *range(3, 39)]
