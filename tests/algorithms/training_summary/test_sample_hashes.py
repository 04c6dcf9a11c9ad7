import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lsbh_gpu.algorithms.training_summary.entropy import estimate_conditional_entropy
from lsbh_gpu.algorithms.training_summary.row_hashing import encode_values, hash_rows
from lsbh_gpu.algorithms.training_summary.sample_hashes import hash_samples
from lsbh_gpu.backends import get_backend

CPU = get_backend("numpy")


def make_expression(seed, sample_count=60):
    return np.random.default_rng(seed).normal(np.linspace(6, 10, 200), 1, (sample_count, 200))


def compute_reference_hash(row):
    def mix_bits(word):
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    words = [index * 2**32 + int(bits) for index, bits in enumerate(row.view(np.uint32), 1)]
    return mix_bits(sum(map(mix_bits, words)) % 2**64) >> 16


def test_hash_rows_matches_reference():
    codes = make_expression(0, 5).astype(np.float32)
    assert hash_rows(CPU, codes).tolist() == [compute_reference_hash(row) for row in codes]


def test_hash_rows_uses_one_bit_pattern_for_zero_and_for_nan():
    words = np.array([[0, 0x7FC00000, 1, 0xFF800000], [0x80000000, 0xFFFFFFFF, 1, 0xFF800000]], np.uint32)
    assert hash_rows(CPU, words.view(np.float32)).tolist() == [compute_reference_hash(words[0])] * 2


def test_encode_values_counts_larger_earlier_values():
    codes = encode_values(CPU, np.array([[3, 1, 0, 2, np.nan, 1]], np.float32), "ranks")
    np.testing.assert_array_equal(codes, [[1, 2, np.nan, 2, np.nan, 3]])


def test_estimate_conditional_entropy_matches_known_distributions():
    rng = np.random.default_rng(0)
    first, second = rng.integers(1, 9, size=1000), rng.integers(1, 17, size=1000)
    values = np.column_stack([first, second, 3 * second, np.ones(1000)]).astype(np.float32)
    bits = estimate_conditional_entropy(values).mean_bits
    np.testing.assert_allclose(bits, [3, 4, 0, 0], atol=0.05)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: pd.read_csv(io.StringIO(pd.DataFrame(X).to_csv(index=False))).to_numpy(),
        lambda X: X.astype(np.float32),
        lambda X: X.round(2),
        lambda X: 2**X / 7,
        lambda X: np.where(np.arange(200) % 37 == 0, np.nan, X),
        np.asfortranarray,
        sparse.csr_array,
    ],
    ids=["csv", "float32", "rounded", "rescaled", "absent features", "column-major", "sparse"],
)
def test_find_overlap_recognizes_converted_samples(convert):
    X = make_expression(0)
    actual = hash_samples(X).find_overlap(convert(np.vstack([X[:30], make_expression(1)])))
    assert actual.tolist() == [True] * 30 + [False] * 60


def test_find_overlap_recognizes_samples_with_missing_values():
    X = np.where(np.random.default_rng(2).random((120, 200)) < 0.3, -np.nan, make_expression(0, 120))
    assert (
        hash_samples(X[:60]).find_overlap(np.where(np.isnan(X), np.nan, X)).tolist()
        == [True] * 60 + [False] * 60
    )


def test_find_overlap_recognizes_sparse_counts_but_not_empty_rows():
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.lognormal(-3, 1.5, 1500), (400, 1500)).astype(float)
    X[[0, 200]] = 0
    actual = hash_samples(sparse.csr_array(X[:200])).find_overlap(sparse.csr_array(X))
    assert np.flatnonzero(actual).tolist() == list(range(1, 200))


@pytest.mark.parametrize("fill_value", [0, 8.5])
def test_hash_samples_omits_constant_rows(fill_value):
    X = np.maximum(make_expression(0), fill_value)
    X[0] = fill_value
    assert hash_samples(X).find_overlap(X).tolist() == [False] + [True] * 59


def test_find_overlap_is_none_without_hashed_features():
    panel = np.where(np.arange(200) % 3 == 0, make_expression(0), np.nan)
    assert hash_samples(make_expression(0)).find_overlap(panel) is None


@pytest.mark.parametrize(
    "make_values",
    [
        lambda rng: rng.integers(2, size=(200, 40)),
        lambda rng: rng.integers(1, 6, size=(200, 20)),
        lambda rng: rng.normal(50, 10, (200, 8)).round(),
        lambda rng: rng.normal(size=(200, 3)),
        lambda rng: np.tile(rng.integers(1, 100, (200, 3)), 30),
        lambda rng: rng.normal(size=(4, 500)),
        lambda rng: np.ones((200, 40)),
        lambda rng: np.full((200, 40), np.nan),
    ],
    ids=["binary", "ordinal", "integers", "few features", "copies", "few samples", "constant", "missing"],
)
def test_hash_samples_omits_enumerable_values(make_values):
    X = make_values(np.random.default_rng(0)).astype(float)
    hashes = hash_samples(X)
    assert hashes.blocks == ()
    assert hashes.find_overlap(X) is None


def test_hash_samples_omits_predictable_ranks():
    X = np.random.default_rng(0).normal(10 * np.arange(1, 61), 1, (100, 60))
    assert {block.encoding for block in hash_samples(X).blocks} == {"values"}


def test_hash_samples_is_independent_of_chunk_size(monkeypatch):
    expected = hash_samples(make_expression(0))
    monkeypatch.setattr("lsbh_gpu.data.stored_matrix.MAX_CHUNK_ELEMENTS", 100)
    actual = hash_samples(make_expression(0))
    np.testing.assert_equal(*([vars(block) for block in each.blocks] for each in (actual, expected)))
