"""Descriptions of subgroups: markers, survival, annotations, sample scores and surrogate rules."""

from lsbh_gpu.describe.annotations import tabulate_annotations
from lsbh_gpu.describe.covariates import (
    compute_cluster_associations,
    compute_cohort_associations,
    confounders,
    format_confounder_warnings,
)
from lsbh_gpu.describe.markers import add_symbols, find_markers
from lsbh_gpu.describe.scores import compute_cohort_scores, compute_sample_scores
from lsbh_gpu.describe.surrogate_rules import short_rules
from lsbh_gpu.describe.survival import SurvivalComparison, compare_survival

__all__ = [
    "SurvivalComparison",
    "add_symbols",
    "compare_survival",
    "compute_cluster_associations",
    "compute_cohort_associations",
    "compute_cohort_scores",
    "compute_sample_scores",
    "confounders",
    "find_markers",
    "format_confounder_warnings",
    "short_rules",
    "tabulate_annotations",
]
