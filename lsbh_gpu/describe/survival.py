"""Comparison of survival between subgroups: Kaplan-Meier curves, the log-rank test and hazard ratios."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, stats
from scipy.sparse.csgraph import shortest_path

from lsbh_gpu.backends import HostArray
from lsbh_gpu.describe.labels import SubgroupLabels, encode_labels
from lsbh_gpu.estimators.messages import format_count, format_name_list
from lsbh_gpu.estimators.validation.survival_values import parse_survival

# The textbook condition for the chi-square approximation.
_MIN_EXPECTED_EVENTS = 5
# A product of fractions that is exactly one half can exceed it by rounding.
_MEDIAN_TOLERANCE = 1e-9
# The score of the partial likelihood at which coefficients are accurate to about six digits.
_GRADIENT_TOLERANCE = 1e-7
# A p-value that underflows is reported as this, never as zero.
_MIN_P_VALUE = float(np.finfo(float).tiny)


@dataclass(frozen=True, eq=False)
class SurvivalComparison:
    """The survival of several subgroups.

    Attributes
    ----------
    statistic, pvalue : float
        The log-rank test of the null hypothesis that all subgroups have the same hazard. NaN unless two
        subgroups are at risk at the time of an event.
    degrees_of_freedom : int
    hazard_ratios : pandas.DataFrame
        One row per subgroup: ``subgroup``, ``size``, ``events``, ``expected_events`` under the null
        hypothesis, ``median_time`` (NaN if not reached), and from a Cox model with Efron's ties the
        ``hazard_ratio`` to the subgroup with ``is_reference``, its Wald limits ``lower`` and ``upper``, and
        its unadjusted ``p_value``. A ratio without a finite estimate is 0 or infinite, with those limits.
    curves : pandas.DataFrame
        One row per subgroup and distinct time, from time 0: ``subgroup``, ``time``, ``at_risk``, ``events``,
        ``censored``, the Kaplan-Meier estimate ``survival``, and its pointwise log-log limits ``lower`` and
        ``upper``.
    confidence_level : float
    notes : tuple of str
        One message for each exclusion, and for each condition that makes a result unreliable.
    """

    statistic: float
    pvalue: float
    degrees_of_freedom: int
    hazard_ratios: pd.DataFrame
    curves: pd.DataFrame
    confidence_level: float
    notes: tuple[str, ...]

    def count_at_risk(self, times: ArrayLike) -> pd.DataFrame:
        """Count the samples whose follow-up lasts at least until each of `times`.

        Parameters
        ----------
        times : array-like of shape (n_times,)

        Returns
        -------
        DataFrame of shape (n_subgroups, n_times)
        """
        columns = np.atleast_1d(np.asarray(times, float))
        counts = {
            subgroup: np.r_[curve["at_risk"], 0][np.searchsorted(curve["time"], columns)]
            for subgroup, curve in self.curves.groupby("subgroup", sort=False)
        }
        return pd.DataFrame.from_dict(counts, orient="index", columns=columns).rename_axis("subgroup")


def _estimate_curve(times: HostArray, events: HostArray, confidence_level: float) -> pd.DataFrame:
    """Estimate the Kaplan-Meier curve of one subgroup, with the columns of `SurvivalComparison.curves`."""
    function = stats.ecdf(stats.CensoredData.right_censored(times, ~events)).sf
    curve_times = np.union1d(times, [0.0])
    indices, survival = np.searchsorted(curve_times, times), function.evaluate(curve_times)
    exit_counts = np.bincount(indices, minlength=len(curve_times))
    event_counts = np.bincount(indices[events], minlength=len(curve_times))
    with warnings.catch_warnings():
        # The interval is undefined where the estimate is 0 or 1. There it is the estimate itself.
        warnings.simplefilter("ignore", RuntimeWarning)
        interval = function.confidence_interval(confidence_level, method="log-log")
    is_interior = (survival > 0) & (survival < 1)
    return pd.DataFrame(
        {
            "time": curve_times,
            "at_risk": exit_counts[::-1].cumsum()[::-1],
            "events": event_counts,
            "censored": exit_counts - event_counts,
            "survival": survival,
            "lower": np.where(is_interior, interval.low.evaluate(curve_times), survival),
            "upper": np.where(is_interior, interval.high.evaluate(curve_times), survival),
        }
    )


def _compute_expected_events(times: HostArray, events: HostArray, groups: HostArray) -> HostArray:
    """Compute the expected number of events (k,) of each group, if all have the same hazard."""
    indices = np.unique(times, return_inverse=True)[1]
    hazards = np.bincount(indices, events) / np.bincount(indices)[::-1].cumsum()[::-1]
    return np.bincount(groups, hazards.cumsum()[indices])


def _run_log_rank_test(times: HostArray, events: HostArray, groups: HostArray) -> tuple[float, float, int]:
    """Return the log-rank statistic, p-value and degrees of freedom of the groups at risk at an event."""
    # statsmodels takes a second to import, which only this analysis should cost.
    from statsmodels.duration.survfunc import survdiff

    is_at_risk = times >= times[events].min(initial=np.inf)
    times, events, groups = times[is_at_risk], events[is_at_risk], groups[is_at_risk]
    degrees_of_freedom = len(np.unique(groups)) - 1
    # The variance is zero if all samples at risk have their event at once.
    if degrees_of_freedom < 1 or (events.all() and np.ptp(times) == 0):
        return np.nan, np.nan, 0
    statistic = float(survdiff(times, events.astype(int), groups)[0])
    return (
        statistic,
        max(float(stats.chi2.sf(statistic, degrees_of_freedom)), _MIN_P_VALUE),
        degrees_of_freedom,
    )


def _estimate_hazard_ratios(
    times: HostArray, events: HostArray, groups: HostArray, reference: int, confidence_level: float
) -> HostArray:
    """Estimate each group's hazard ratio to `reference`, its two limits and its p-value (k, 4).

    Group a bounds b from above if it has an event while b is at risk. The partial likelihood has a finite
    maximum among the groups that bound each other, directly or not, and the others drop out of it.
    """
    from statsmodels.duration.hazard_regression import PHReg

    first_events = pd.Series(np.where(events, times, np.inf)).groupby(groups).min().to_numpy()
    last_times = pd.Series(times).groupby(groups).max().to_numpy()
    is_reachable = np.isfinite(shortest_path(first_events[:, None] <= last_times, unweighted=True))
    is_above, is_below = is_reachable[:, reference], is_reachable[reference]
    results = np.tile([np.nan, 0.0, np.inf, np.nan], (len(last_times), 1))
    results[is_above, 0], results[is_below, 0] = np.inf, 0.0
    results[reference] = 1.0, np.nan, np.nan, np.nan
    if (estimable := np.setdiff1d(np.flatnonzero(is_above & is_below), reference)).size:
        rows = (is_above & is_below)[groups]
        design = (groups[rows, None] == estimable).astype(float)
        model = PHReg(times[rows], design, events[rows].astype(int), ties="efron")
        # Plain Newton steps, the default, diverge where a small group has a very high hazard.
        coefficients = optimize.minimize(
            lambda point: -model.loglike(point),
            np.zeros(len(estimable)),
            method="trust-exact",
            jac=lambda point: -model.score(point),
            hess=lambda point: -model.hessian(point),
            options={"gtol": _GRADIENT_TOLERANCE},
        ).x
        errors = np.sqrt(np.diag(np.linalg.inv(-model.hessian(coefficients))))
        offsets = errors[:, None] * [0.0, *stats.norm.interval(confidence_level)]
        results[estimable, :3] = np.exp(coefficients[:, None] + offsets)
        results[estimable, 3] = np.maximum(2 * stats.norm.sf(abs(coefficients) / errors), _MIN_P_VALUE)
    return results


def _select_rows(labels: SubgroupLabels, times: HostArray, events: HostArray) -> tuple[HostArray, list[str]]:
    """Select one row of each subject that has a subgroup and an outcome, with notes on the other rows."""
    outcomes = pd.DataFrame({"time": times, "event": events}).groupby(labels.subjects)
    is_consistent = ~(outcomes.transform("max") > outcomes.transform("min")).any(axis=1).to_numpy()
    is_assigned, is_complete = labels.codes >= 0, ~np.isnan(times)
    is_usable = is_assigned & is_complete & is_consistent
    rows = labels._replace(codes=np.where(is_usable, labels.codes, -1)).select_independent_rows()
    if not rows.size:
        raise ValueError("At least one subject must have a subgroup, and one time and event code; got none.")
    exclusions = {
        "without a subgroup": (~is_assigned).sum(),
        "without a time or an event code": (is_assigned & ~is_complete).sum(),
        "of subjects whose replicates differ in outcome": (is_assigned & is_complete & ~is_consistent).sum(),
        "of subjects that are already counted": is_usable.sum() - len(rows),
    }
    return rows, [
        f"The survival comparison excludes {format_count(int(count), 'sample')} {reason}."
        for reason, count in exclusions.items()
        if count
    ]


def _describe_limitations(table: pd.DataFrame, degrees_of_freedom: int) -> list[str]:
    """List notes on the results in a `hazard_ratios` table that are undefined or unreliable."""
    if not degrees_of_freedom:
        return ["There is no log-rank test, since it needs events while two subgroups are at risk."]
    problems = {
        f"Fewer than {_MIN_EXPECTED_EVENTS} events are expected in {{}}, so the log-rank p-value, which is a "
        "large-sample approximation, may be too small.": table["expected_events"] < _MIN_EXPECTED_EVENTS,
        "The hazard ratio of {} has no finite estimate, since it or the reference has no event while the "
        "other is at risk.": np.isinf(table["upper"]),
    }
    return [
        text.format(
            f"subgroup{'s' * int(mask.sum() > 1)} {format_name_list(map(str, table['subgroup'][mask]))}"
        )
        for text, mask in problems.items()
        if mask.any()
    ]


def compare_survival(
    labels: Any,
    time: ArrayLike,
    event: ArrayLike,
    *,
    subjects: ArrayLike | None = None,
    reference: Any = None,
    confidence_level: float = 0.95,
) -> SurvivalComparison:
    """Compare right-censored survival between subgroups.

    The p-values are valid only if the outcome played no part in choosing the subgroups. Series are aligned by
    their index. Samples without a subgroup, a time or an event code are excluded.

    Parameters
    ----------
    labels : array-like of shape (n_samples,), or LSBH
        The subgroups, or a fitted model for its `labels_` and `subjects_`. A missing label marks an
        unassigned sample, and so does -1 if 0 is also a label.
    time : array-like of shape (n_samples,)
        The time to the event or to censoring, in any unit.
    event : array-like of shape (n_samples,)
        1/0, True/False, yes/no, Dead/Alive, event/censored or 1:DECEASED/0:LIVING, in any letter case.
    subjects : array-like of shape (n_samples,), default=None
        Ids that are equal among replicates. A subject counts once, in its most frequent subgroup.
    reference : label, default=None
        The denominator of the hazard ratios. By default, the first subgroup with an event.
    confidence_level : float in (0, 1), default=0.95
        The coverage of all intervals.

    Returns
    -------
    SurvivalComparison
        The `statistic` and `pvalue` of the log-rank test, the `hazard_ratios` and the `curves`.

    Raises
    ------
    ValueError
        If a time is negative, or the event codes are unknown or ambiguous, as 1/2 is.

    Examples
    --------
    >>> result = compare_survival(list("aaaabbbb"), [1, 2, 4, 6, 3, 5, 7, 8], [1, 1, 1, 1, 1, 0, 1, 0])
    >>> round(result.pvalue, 2)
    0.06
    """
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level must be between 0 and 1; got {confidence_level!r}.")
    indexes = [argument.index for argument in (labels, time, event) if isinstance(argument, pd.Series)]
    encoded = encode_labels(labels, subjects, indexes[0] if indexes else None)
    times, event_codes = parse_survival(time, event, encoded.samples)
    rows, notes = _select_rows(encoded, times, event_codes)
    present_codes, groups = np.unique(encoded.codes[rows], return_inverse=True)
    times, events, names = times[rows], event_codes[rows] == 1, [encoded.names[c] for c in present_codes]
    if reference is not None and reference not in names:
        raise ValueError(f"reference must be one of the subgroups {names[:30]}; got {reference!r}.")
    event_counts = np.bincount(groups[events], minlength=len(names))
    reference_index = int(np.argmax(event_counts > 0)) if reference is None else names.index(reference)

    curves = [
        _estimate_curve(times[groups == group], events[groups == group], confidence_level)
        for group in range(len(names))
    ]
    statistic, p_value, degrees_of_freedom = _run_log_rank_test(times, events, groups)
    ratios = _estimate_hazard_ratios(times, events, groups, reference_index, confidence_level)
    table = pd.DataFrame(
        {
            "subgroup": names,
            "size": np.bincount(groups),
            "events": event_counts,
            "expected_events": _compute_expected_events(times, events, groups),
            "median_time": [c["time"][c["survival"] <= 0.5 + _MEDIAN_TOLERANCE].min() for c in curves],
            **dict(zip(("hazard_ratio", "lower", "upper", "p_value"), ratios.T, strict=True)),
            "is_reference": np.arange(len(names)) == reference_index,
        }
    )
    all_curves = pd.concat(curves, ignore_index=True)
    all_curves.insert(0, "subgroup", table["subgroup"].repeat(list(map(len, curves))).to_numpy())
    notes += _describe_limitations(table, degrees_of_freedom)
    return SurvivalComparison(
        statistic, p_value, degrees_of_freedom, table, all_curves, confidence_level, tuple(notes)
    )
