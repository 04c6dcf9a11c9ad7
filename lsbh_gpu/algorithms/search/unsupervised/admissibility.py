"""Whether a candidate split separates groups, or only cuts a continuum.

An antimode in a projection is a valley in the density only if the data do not fold along that projection. A
classifier decides that from the bottleneck and the shape of the data there. It is the largest of three linear
scores, since groups can show as a wide gap between any shapes, or as a shallow valley between convex ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lsbh_gpu.algorithms.connectivity import Flux, measure_antimode_shape, measure_fluxes
from lsbh_gpu.algorithms.search.unsupervised.candidates import CandidateKind, SplitCandidate
from lsbh_gpu.algorithms.search.unsupervised.projection_search import ProjectionSearch, ProjectionSearchResult
from lsbh_gpu.algorithms.unimodality import MIN_SUBGROUP_SIZE

# The weight of each measure in each score, as ``python -m bench.admissibility`` prints it.
_WEIGHTS = {
    "antimode_folding": (-7.39, -9.6, 2.69),
    "mode_folding": (-1.56, -0.76, -3.18),
    "side_folding": (-2.32, -0.5, 4.57),
    "hollowness": (-0.71, -19.41, -6.74),
    "log_gap": (3.39, 0.4, 1.68),
    "eccentricity": (-4.43, -0.9, -2.54),
    "explained_variance": (-1.17, 8.57, 4.2),
    "local_separation": (-4.16, -0.29, -4.98),
    "log_line_gap": (2.5, 2.36, 2.29),
    "bottleneck_score": (1.01, 5.38, 2.4),
    "denser_fraction": (0.5, 2.99, 10.1),
    "log_evidence": (1.03, -0.92, 3.11),
    "inverse_root_size": (49.57, -41.97, -22.16),
    "intercept": (-2.53, -10.59, -18.03),
}
# Beyond these limits a measure is no further evidence. They keep the scores from extrapolating.
_MIN_P_VALUE, _GAP_LIMITS, _LINE_GAP_LIMITS = 5e-6, (-3, 1), (1.5, 2.8)
_ECCENTRICITY_LIMITS, _SEPARATION_LIMITS = (0.5, 1.5), (0, 2)
# Two Gaussians that touch are typically below the first two values and above the third, and the scores reject
# some. Accepting them all added about 0.1 points to the continua's rate of false splits.
_MAX_GAUSSIAN_FOLDING, _MAX_GAUSSIAN_HOLLOWNESS, _MIN_GAUSSIAN_BOTTLENECK_SCORE = 0.2, -0.22, 0.25
# An empty gap of 1.6 total standard deviations, which hardly any simulated continuum had. The scores alone
# rejected six very distant samples of 60.
_CLEAR_LOG_GAP = 0.5
# An antimode needs no other measure if its bottleneck has the first score, or the second while its p-value is
# below `_MIN_P_VALUE`. That added one false split in 3,300 continua.
_CLEAR_BOTTLENECK_SCORE, _MODERATE_BOTTLENECK_SCORE = 1.46, 1.1
# Unscaled features can flatten a curve onto itself, imputation can leave thin places, and the density along a
# thin curve changes with its speed. A gap must then have less than this flux ratio.
_MAX_GAP_FLUX_RATIO = 0.11
# The same for a community among imputed values. Five binary items of one trait reached 0.1.
_MAX_COMMUNITY_FLUX_RATIO = 0.06
# A side that is too rare to appear in the subsample lies beyond an antimode of all tested rows.
_RARE_SIDE_FLUX = Flux(0, 0, 1, 1.0)


def get_metric_search(candidate: SplitCandidate, result: ProjectionSearchResult) -> ProjectionSearch:
    """Return the search whose distances judge `candidate`. Selecting features can create a bottleneck."""
    return candidate.search if candidate.search.fit.is_representative else result.searches[0]


def add_fluxes(candidates: Sequence[SplitCandidate], result: ProjectionSearchResult) -> list[SplitCandidate]:
    """Set each candidate's flux, and a community's p-value, with one synchronization for each graph."""
    fluxes: dict[SplitCandidate, Flux] = {}
    searches = {
        item: get_metric_search(item, result) for item in candidates if item.smaller_size >= MIN_SUBGROUP_SIZE
    }
    for search in dict.fromkeys(searches.values()):
        group = [item for item in searches if searches[item] is search]
        fluxes |= zip(
            group, measure_fluxes(search.graph, np.array([item.mask for item in group])), strict=True
        )
    return [
        replace(item, flux=fluxes[item], p_value=fluxes[item].p_value)
        if item.kind == CandidateKind.COMMUNITY
        else replace(item, flux=fluxes.get(item, _RARE_SIDE_FLUX))
        for item in candidates
    ]


def measure_antimode(antimode: SplitCandidate, result: ProjectionSearchResult) -> dict[str, float]:
    """Compute the classifier's inputs for an `antimode` with a flux, and a p-value below 1."""
    assert antimode.flux is not None
    search, metric, count = antimode.search, get_metric_search(antimode, result), len(antimode.mask)
    positions = search.device_points @ search.backend.to_device(antimode.direction) - antimode.threshold
    # A single feature's own space is its metric, so the wide one gives it a second view.
    own = result.searches[0] if search is result.single_feature else search
    shape = measure_antimode_shape(
        metric.graph, metric.device_points, own.device_points, positions, antimode.mask
    )
    return shape._asdict() | {
        "hollowness": min(shape.hollowness, 0),
        "log_gap": np.clip(shape.log_gap, *_GAP_LIMITS),
        "eccentricity": np.clip(shape.eccentricity, *_ECCENTRICITY_LIMITS),
        "local_separation": np.clip(shape.local_separation, *_SEPARATION_LIMITS),
        # The widest chance gap among m points on a line is proportional to log(m) / m.
        "log_line_gap": np.clip(shape.log_gap + math.log(count / math.log(count)), *_LINE_GAP_LIMITS),
        "bottleneck_score": max(antimode.flux.score, 0),
        "denser_fraction": antimode.flux.denser_fraction,
        "log_evidence": math.log(-math.log(max(antimode.p_value, _MIN_P_VALUE))),
        "inverse_root_size": count**-0.5,
        "intercept": 1.0,
    }


def _is_bottleneck(antimode: SplitCandidate) -> bool:
    """Return whether the flux of `antimode` alone shows that it separates groups."""
    assert antimode.flux is not None
    min_score = _MODERATE_BOTTLENECK_SCORE if antimode.p_value <= _MIN_P_VALUE else _CLEAR_BOTTLENECK_SCORE
    return antimode.flux is _RARE_SIDE_FLUX or (antimode.flux.is_sparse and antimode.flux.score >= min_score)


def _classify_antimode(measures: dict[str, float]) -> bool:
    """Return whether an antimode with these `measures` separates groups."""
    if measures["log_gap"] > _CLEAR_LOG_GAP:
        return True
    scores = np.sum([np.multiply(_WEIGHTS[name], value) for name, value in measures.items()], axis=0)
    folding = max(measures[f"{kind}_folding"] for kind in ("antimode", "mode", "side"))
    is_gaussian = folding < _MAX_GAUSSIAN_FOLDING and measures["hollowness"] < _MAX_GAUSSIAN_HOLLOWNESS
    return bool(
        scores.max() > 0 or (is_gaussian and measures["bottleneck_score"] > _MIN_GAUSSIAN_BOTTLENECK_SCORE)
    )


def _is_admissible_graph_cut(candidate: SplitCandidate, result: ProjectionSearchResult) -> bool:
    """Return whether a gap or a community separates groups."""
    assert candidate.flux is not None
    is_imputed = candidate.search.is_heavily_imputed
    if candidate.kind == CandidateKind.COMMUNITY:
        return not is_imputed or candidate.flux.ratio < _MAX_COMMUNITY_FLUX_RATIO
    is_reliable = candidate.search is result.searches[0] and not (candidate.flux.is_thin or is_imputed)
    return is_reliable or candidate.flux.ratio < _MAX_GAP_FLUX_RATIO


def is_admissible(candidate: SplitCandidate, result: ProjectionSearchResult) -> bool:
    """Return whether a `candidate` with a flux, and a p-value below 1, separates groups."""
    if candidate.kind != CandidateKind.ANTIMODE:
        return _is_admissible_graph_cut(candidate, result)
    return _is_bottleneck(candidate) or _classify_antimode(measure_antimode(candidate, result))
