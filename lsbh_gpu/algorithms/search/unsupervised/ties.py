"""Imputing rounded, censored and missing values, so that point masses do not create modes.

Each such value is known only to lie in some range. It is drawn again within that range, given the sample's
other features, from a Gaussian copula. A gap is kept where the data reject that explanation: at an off state,
and between latent classes of binary items. Only the test uses these draws, and never the rules.

Point masses are found and imputed before any adjustment for covariates, which shifts them apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lsbh_gpu.algorithms.preprocessing.noise_levels import equalize_noise
from lsbh_gpu.algorithms.preprocessing.subsample import select_evenly
from lsbh_gpu.algorithms.search.unsupervised.copula import draw_latent_values
from lsbh_gpu.algorithms.search.unsupervised.latent_classes import MIN_ITEM_COUNT, find_class_axis
from lsbh_gpu.algorithms.search.unsupervised.margins import fit_margins, map_latent_values
from lsbh_gpu.algorithms.search.unsupervised.projections import SparseProjection
from lsbh_gpu.algorithms.unimodality import compute_whitening_matrix
from lsbh_gpu.backends import Array, Backend, HostArray, copy_to_host
from lsbh_gpu.backends.batches import group_into_batches
from lsbh_gpu.backends.indexing import find_true_indices, upload_indices
from lsbh_gpu.backends.random_numbers import derive_seed
from lsbh_gpu.backends.uniform_stream import UniformStream
from lsbh_gpu.data.offsets import remove_design_fit

# The point masses of a feature that moves the whitened scores by less than this are blurred by the others.
_MIN_LEVERAGE = 0.2
# With more influential features than this, their sum is nearly continuous.
_MAX_INFLUENTIAL_FEATURES = 32
# A fill value distorts correlated features alike, so their sum does not blur it. A feature is imputed
# whatever its leverage if this fraction of a subsample of this many rows lies at a fill value.
_MIN_CENSORED_FRACTION, _N_SCREENED_ROWS = 0.05, 128
# A point mass is a fill value if the next value is this many standard deviations away. A mere floor bends a
# sum one way only, which adds no mode, and imputing it would close the real gaps of floored intensities.
_MIN_FILL_GAP = 0.25
# Features with 3 to this many distinct values, such as genotypes and ratings, have no limit of detection.
_MAX_ORDINAL_LEVELS = 7
# Pairs of equal values are common by chance.
_MIN_POINT_MASS_SIZE = 3
# A shorter run than this times the cube root of n is smaller than any subgroup. Chance ties in float32 are.
_POINT_MASS_SIZE_FACTOR = 0.5
# An imputed mean equals the feature's mean to this many standard deviations, which allows for rounding.
_MEAN_TOLERANCE = 0.05
# Values, sorted values, their order, bounds, quantiles and latent values, for each sample and feature.
_BYTES_PER_VALUE = 96
# Bounds the time and the memory, 2 GB, for one projection. Further censored features are not imputed.
_MAX_IMPUTED_VALUES = 2 * 10**7
# Bounds the host time of the latent class test, which can then detect a class of about 1%.
_MAX_CLASS_TEST_ROWS = 2000


class _Imputation(NamedTuple):
    """The projection at `fit_index`, and the `positions` among its features to impute."""

    fit_index: int
    positions: Array
    seed: int


def _compute_leverages(backend: Backend, fit: SparseProjection) -> Array:
    """Compute how far one standard deviation of each feature (m,) moves the whitened scores."""
    if np.array_equal(fit.gram, len(fit.scores) * np.eye(len(fit.gram))):  # standardized features: no upload
        whitening_matrix = backend.xp.eye(len(fit.gram))
    else:
        whitening_matrix = backend.to_device(compute_whitening_matrix(np, fit.gram / len(fit.scores)))
    return backend.xp.sqrt(((whitening_matrix @ fit.projection.loadings) ** 2).sum(axis=0)) * fit.feature_std


def _gather_features(backend: Backend, fit: SparseProjection, positions: Array) -> Array:
    """Gather the unadjusted values (len(positions), n) of the features at these `positions` in `fit`."""
    X = fit.data.X.remove_adjustment()
    return backend.to_device(X.gather_block(fit.data.rows, fit.projection.features[positions]).T)


def _screen_censored_features(backend: Backend, fit: SparseProjection) -> Array:
    """Find the features (m,) that are binary, or have a fill value."""
    xp, (X, rows, _) = backend.xp, fit.data
    rows = rows[upload_indices(backend, select_evenly(len(rows), _N_SCREENED_ROWS))]
    block = X.remove_adjustment().gather_block(rows, fit.projection.features)
    ascending = xp.sort(backend.to_device(block.T), axis=1)
    last_indices = xp.maximum((ascending == ascending).sum(axis=1, keepdims=True) - 1, 0)
    maxima = xp.take_along_axis(ascending, last_indices, axis=1)
    is_low, is_high = ascending == ascending[:, :1], ascending == maxima
    min_count = max(_MIN_POINT_MASS_SIZE, _MIN_CENSORED_FRACTION * len(rows))
    has_low_mass, has_high_mass = is_low.sum(axis=1) >= min_count, is_high.sum(axis=1) >= min_count
    low_gaps = xp.where(ascending > ascending[:, :1], ascending, np.inf).min(axis=1) - ascending[:, 0]
    high_gaps = maxima[:, 0] - xp.where(ascending < maxima, ascending, -np.inf).max(axis=1)
    gaps = xp.maximum(xp.where(has_low_mass, low_gaps, 0), xp.where(has_high_mass, high_gaps, 0))
    level_counts = 1 + (ascending[:, 1:] > ascending[:, :-1]).sum(axis=1)
    is_distorted = gaps > _MIN_FILL_GAP * fit.feature_std
    return is_distorted & ((level_counts == 2) | (level_counts > _MAX_ORDINAL_LEVELS))


def _rank_features(backend: Backend, fit: SparseProjection) -> tuple[Array, Array]:
    """Return the positions (m,) of the features, those to impute first, and the number of those."""
    xp, leverages = backend.xp, _compute_leverages(backend, fit)
    order = xp.argsort(-leverages, kind="stable")
    is_imputed = (leverages[order] > _MIN_LEVERAGE) & (xp.arange(len(order)) < _MAX_INFLUENTIAL_FEATURES)
    # The zeros of counts are Poisson noise, for which the transform has corrected.
    if not fit.data.X.has_count_noise:
        is_imputed |= _screen_censored_features(backend, fit)[order]
        order = order[xp.argsort((~is_imputed).astype(np.int8), kind="stable")]
    return order, is_imputed.sum()


def detect_point_mass(backend: Backend, block: Array) -> Array:
    """Return, on the device, whether any row of `block` (m, n) has a missing value or a run of equal ones."""
    ascending = backend.xp.sort(block, axis=1)
    lag = max(_MIN_POINT_MASS_SIZE, int(_POINT_MASS_SIZE_FACTOR * block.shape[1] ** (1 / 3))) - 1
    return backend.xp.isnan(ascending[:, -1]).any() | (ascending[:, lag:] == ascending[:, :-lag]).any()


def _plan_imputations(
    backend: Backend, fits: Sequence[SparseProjection], rngs: Sequence[np.random.Generator]
) -> list[_Imputation]:
    """Find the projections whose influential or censored features have point masses."""
    rankings, positions = [_rank_features(backend, fit) for fit in fits], {}
    for index, count in enumerate(map(int, copy_to_host(*(count for _, count in rankings)))):
        if count:
            max_count = max(_MAX_INFLUENTIAL_FEATURES, _MAX_IMPUTED_VALUES // len(fits[index].scores))
            positions[index] = rankings[index][0][: min(count, max_count)]
    flags = copy_to_host(
        *(
            detect_point_mass(backend, _gather_features(backend, fits[index], positions[index]))
            for index in positions
        )
    )
    return [
        _Imputation(index, positions[index], derive_seed(rngs[index]))
        for index, has_point_mass in zip(positions, flags, strict=True)
        if has_point_mass
    ]


def _measure_binary_steps(backend: Backend, block: Array) -> tuple[Array, Array]:
    """Return the minimum (m,) of each row of `block` (m, n), and its range if it is binary or else 0."""
    xp, is_missing = backend.xp, backend.xp.isnan(block)
    minima = xp.where(is_missing, np.inf, block).min(axis=1, keepdims=True)
    maxima = xp.where(is_missing, -np.inf, block).max(axis=1, keepdims=True)
    is_binary = (is_missing | (block == minima) | (block == maxima)).all(axis=1, keepdims=True)
    return minima[:, 0], xp.where(is_binary & (maxima > minima), maxima - minima, 0.0)[:, 0]


def _restore_class_gap(
    backend: Backend, changes: Array, steps: Array, weights: HostArray, rng: np.random.Generator
) -> Array:
    """Replace the `changes` (m, n) of binary items along the axis `weights` (m,) by a little noise."""
    axis, sample_count = backend.to_device(weights), changes.shape[1]
    noise = backend.special.ndtri(UniformStream(backend, rng, sample_count).draw_variates(sample_count))
    # Normal noise with an SD of half the largest step removes the lattice from the weighted sum.
    corrections = float(np.abs(weights).max() / 2) * noise - (axis / steps) @ changes
    return changes + (axis * steps)[:, None] * corrections


def _restore_class_gaps(
    backend: Backend, blocks: Sequence[Array], all_changes: Sequence[Array], seeds: Sequence[int]
) -> None:
    """Test the binary rows of each of the `blocks` for latent classes, and update `all_changes` in place."""
    scales, tests = [_measure_binary_steps(backend, block) for block in blocks], []
    for index, item_count in enumerate(map(int, copy_to_host(*((steps > 0).sum() for _, steps in scales)))):
        if item_count >= MIN_ITEM_COUNT:
            (minima, steps), block = scales[index], blocks[index]
            items = find_true_indices(backend.xp, steps > 0, item_count)
            samples = upload_indices(backend, select_evenly(block.shape[1], _MAX_CLASS_TEST_ROWS))
            responses = (block[items[:, None], samples] - minima[items][:, None]) / steps[items][:, None]
            tests.append((index, items, steps[items], responses))
    all_responses = copy_to_host(*(responses for *_, responses in tests))
    for (index, items, steps, _), responses in zip(tests, all_responses, strict=True):
        rng, changes = np.random.default_rng([seeds[index], 1]), all_changes[index]
        if (weights := find_class_axis(responses, rng)) is not None:
            changes[items] = _restore_class_gap(backend, changes[items], steps, weights, rng)


def _mask_imputed_means(backend: Backend, fit: SparseProjection, positions: Array, block: Array) -> Array:
    """Make a run at either end of a row of `block` (m, n) missing if it is the feature's mean in all samples.

    Such a fill value lies between two groups, so within either it would look like an off state.
    """
    xp, X = backend.xp, fit.data.X.remove_adjustment()
    if X.has_count_noise or len(fit.data.rows) == X.shape[0]:
        return block
    moments = X.select_columns(fit.projection.features[positions]).compute_moments()
    is_mean = abs(block - moments.means.T) < _MEAN_TOLERANCE * xp.sqrt(moments.variances.T)
    is_missing = xp.isnan(block)
    is_end = (block == xp.where(is_missing, np.inf, block).min(axis=1, keepdims=True)) | (
        block == xp.where(is_missing, -np.inf, block).max(axis=1, keepdims=True)
    )
    is_fill = is_mean & is_end
    is_run = is_fill.sum(axis=1, keepdims=True) >= _MIN_POINT_MASS_SIZE
    return xp.where(is_fill & is_run & (~(is_fill | is_missing)).any(axis=1, keepdims=True), np.nan, block)


def _impute_batch(
    backend: Backend, fits: Sequence[SparseProjection], batch: Sequence[_Imputation]
) -> list[Array]:
    """Return the changes (m, n) that imputation makes to the features of each item of `batch`."""
    xp, seeds, all_changes = backend.xp, [item.seed for item in batch], []
    blocks = [_gather_features(backend, fits[index], positions) for index, positions, _ in batch]
    margin_sets = [
        fit_margins(
            backend,
            _mask_imputed_means(backend, fits[item.fit_index], item.positions, block),
            fits[item.fit_index].data.X.has_count_noise,
            item.seed + 1,
        )
        for item, block in zip(batch, blocks, strict=True)
    ]
    latents = draw_latent_values(backend, [margins.bounds for margins in margin_sets], seeds)
    for (index, positions, _), block, margins, latent in zip(
        batch, blocks, margin_sets, latents, strict=True
    ):
        means, stds = fits[index].projection.center[positions], fits[index].feature_std[positions]
        if fits[index].data.X.is_adjusted:
            means = xp.nan_to_num(xp.nanmean(block, axis=1))
            stds = xp.sqrt(xp.nan_to_num(xp.nanmean((block - means[:, None]) ** 2, axis=1)))
        imputed = map_latent_values(backend, margins, latent, means, stds)
        if (data := fits[index].data).X.is_adjusted:
            # The changes then include the offsets, which `jitter_tied_scores` removes by regression.
            block = data.X.gather_block(data.rows, fits[index].projection.features[positions]).T
            means = fits[index].projection.center[positions]
        all_changes.append(imputed - xp.where(xp.isnan(block), means[:, None], block))
    _restore_class_gaps(backend, blocks, all_changes, seeds)
    return all_changes


def jitter_tied_scores(
    backend: Backend, fits: Sequence[SparseProjection], rngs: Sequence[np.random.Generator]
) -> list[Array]:
    """Recompute scores with the features imputed whose point masses could show in a projection.

    Batches that differ in noise are then scaled to a similar spread.

    Parameters
    ----------
    backend : Backend
    fits : sequence of SparseProjection
    rngs : sequence of numpy.random.Generator
        One for each projection. Projections that share a generator draw from it in order.

    Returns
    -------
    list of device arrays of shape (n, q)
    """
    all_scores, imputations = [fit.scores for fit in fits], _plan_imputations(backend, fits, rngs)
    sizes = [_BYTES_PER_VALUE * len(item.positions) * len(all_scores[item.fit_index]) for item in imputations]
    for batch in (imputations[chunk] for chunk in group_into_batches(backend, sizes)):
        for (index, positions, _), changes in zip(batch, _impute_batch(backend, fits, batch), strict=True):
            (X, rows, _), loadings = fits[index].data, fits[index].projection.loadings
            score_changes = changes.T @ loadings[:, positions].T
            if X.is_adjusted:
                score_changes = remove_design_fit(backend, X.get_offsets(rows), score_changes)
            all_scores[index] = all_scores[index] + score_changes
    for index, fit in enumerate(fits):
        if (noise := fit.data.X.get_noise_levels(fit.data.rows)) is not None:
            all_scores[index] = equalize_noise(backend, all_scores[index], noise)
    return all_scores
