import pytest

from lsbh_gpu.estimators.notes import format_notes
from lsbh_gpu.model.notices import Notice, NoticeKind

SCREENING = {"label": "a", "selected_count": 8, "feature_count": 400}
CASES = [
    (
        "TRANSFORM_DETECTED",
        {"has_size_factors": True},
        "analysis scaled each sample to the same depth and took",
    ),
    ("TRANSFORM_DETECTED", {"has_size_factors": False}, "so the analysis took logarithms. Set preprocess"),
    ("TRANSFORM_REQUESTED", {"has_size_factors": False}, "As requested, took logarithms."),
    ("COUNTS_RESTORED", {"is_logged": True}, "The values are logged counts"),
    ("COUNTS_RESTORED", {"is_logged": False}, "The values are normalized counts"),
    ("DUPLICATES_MERGED", {"row_count": 23, "duplicate_count": 2}, "2 of 23 rows repeat"),
    ("REPLICATES_AVERAGED", {"row_count": 80, "observation_count": 8}, "80 rows count as 8."),
    ("FEATURES_STANDARDIZED", {"is_automatic": True}, "deviations, because they may be in different units."),
    ("FEATURES_STANDARDIZED", {"is_automatic": False}, "by their standard deviations."),
    ("SCREENING_EMPTY", {"label": "a"}, "In a, screening selected no feature"),
    ("SCREENING_APPLIED", SCREENING | {"uses_holdout": False}, "In a, screening kept 8 of 400 features."),
    ("SCREENING_APPLIED", SCREENING | {"uses_holdout": True}, "features, selected on half of the samples"),
    ("OUTLIERS_EXCLUDED", {"outlier_count": 3}, "assigned by the rules: 3."),
    ("NOT_CALIBRATED", {}, 'method="paper" are not calibrated'),
    ("CONSTANT_REGION", {"node": "{a}"}, "Every feature is constant in {a}."),
    (
        "PROJECTION_SUBSAMPLED",
        {"node": "a", "row_count": 5000, "feature_count": None},
        "only 5,000 of the samples.",
    ),
    ("PROJECTION_SUBSAMPLED", {"node": "a", "row_count": None, "feature_count": 2000}, "only the 2,000 most"),
    ("PROJECTION_SUBSAMPLED", {"node": "a", "row_count": 50, "feature_count": 20}, "samples and the 20 most"),
    ("TEST_SUBSAMPLED", {"node": "a", "used_count": 5000, "row_count": 9000}, "used 5,000 of its 9,000"),
    ("FEWER_BOXES_THAN_MODES", {"node": "a", "mode_count": 3, "box_count": 1}, "3 modes in a, but its"),
    ("PURE_REGIONS_SKIPPED", {"nodes": ["leaf 1", "leaf 2"]}, "as it did leaf 1, leaf 2."),
    ("TOO_SMALL_FOR_HOLDOUT", {"min_count": 40}, "needs 40 samples"),
    ("SAMPLES_HELD_OUT", {"search_count": 5000, "holdout_count": 7000}, "5,000 of the samples, and tested"),
]


@pytest.mark.parametrize(("kind_name", "values", "expected"), CASES)
def test_format_notes_inserts_values(kind_name, values, expected):
    (note,) = format_notes([Notice(NoticeKind[kind_name], values)])
    assert expected in note


def test_format_notes_formats_every_kind_in_order():
    notices = [Notice(NoticeKind[kind_name], values) for kind_name, values, _ in CASES]
    assert {notice.kind for notice in notices} == set(NoticeKind)
    assert format_notes(notices) == [format_notes([notice])[0] for notice in notices]
