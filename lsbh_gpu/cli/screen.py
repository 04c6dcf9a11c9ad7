"""`lsbh screen`: feature selection by higher criticism, and clustering on the selected features."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from lsbh_gpu.cli import options

if TYPE_CHECKING:
    from lsbh_gpu.data.feature_matrix import FeatureMatrix

SUMMARY = "Select significant features by higher criticism, and cluster the samples on them."
OUTPUT_FILES = (
    "features.csv",
    "clusters.csv",
    "confounders.csv",
    "subgroup_annotations.csv",
    "report.html",
    "figures/criticism.svg",
    "figures/densities.svg",
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `lsbh screen` to `parser`."""
    options.add_input_arguments(parser)
    options.add_subject_argument(parser)
    options.add_output_arguments(parser)
    group = parser.add_argument_group("analysis")
    group.add_argument(
        "--statistic",
        choices=("spread", "critical_bandwidth", "ks"),
        help="score a feature by its variance (the default), a second mode, or its distance from the normal "
        "(the default for standardized data and mixed units)",
    )
    group.add_argument(
        "--clusters", metavar="K", type=int, help="the number of clusters (default: from the calibrated test)"
    )
    group.add_argument(
        "--significance",
        metavar="LEVEL",
        type=float,
        default=0.05,
        help="select nothing unless a feature is significant at this level; 1 always selects (default: 0.05)",
    )
    options.add_preprocessing_arguments(group.add_argument)
    options.add_backend_arguments(parser)


def _choose_statistic(values: "FeatureMatrix", notes: list[str]) -> str:
    """Choose the default statistic for `values`, and append a note if it is not "spread"."""
    from lsbh_gpu.algorithms.screening import screen_features

    if screen_features(values.backend, values, "spread", seed=0).higher_criticism.size:
        return "spread"
    notes.append("No feature varies more than another, as in standardized data, so the statistic is 'ks'.")
    return "ks"


def main(args: Namespace) -> None:
    """Run `lsbh screen` with the parsed command line `args`."""
    if args.clusters is not None and args.clusters < 1:
        raise ValueError(
            f"--clusters must be at least 1; got {args.clusters}. Omit it to estimate the number."
        )
    if not 0 < args.significance <= 1:
        raise ValueError(f"--significance must be above 0 and at most 1; got {args.significance}.")
    output_directory = options.prepare_output_directory(args, "screen", OUTPUT_FILES)

    import numpy as np

    from lsbh_gpu import describe
    from lsbh_gpu.algorithms.preprocessing.preparation import prepare_data, standardize_mixed_units
    from lsbh_gpu.backends import get_backend
    from lsbh_gpu.backends.executors import resolve_executor
    from lsbh_gpu.cli.study import read_study
    from lsbh_gpu.cli.tables import write_tables
    from lsbh_gpu.data.submatrices import copy_columns
    from lsbh_gpu.estimators.lsbh import LSBH
    from lsbh_gpu.estimators.notes import format_notes
    from lsbh_gpu.estimators.screened_kmeans import ScreenedKMeans
    from lsbh_gpu.estimators.validation.feature_matrix import validate_feature_matrix
    from lsbh_gpu.estimators.validation.sample_arguments import encode_subjects, get_sample_index
    from lsbh_gpu.report import screening as report

    # An unreachable scheduler or an unusable GPU is reported before the input is read.
    executor = resolve_executor(args.scheduler)
    backend = "auto" if args.backend == "auto" else get_backend(args.backend)
    study = read_study(args)
    data, subjects = study.data, study.subjects
    if subjects is not None:
        subjects = encode_subjects(subjects, get_sample_index(data.values, len(data.sample_ids)))
    model = ScreenedKMeans(
        args.clusters,
        statistic=args.statistic,
        significance=args.significance,
        preprocess="none",
        random_state=args.seed,
    )
    # The executor belongs to the cluster test. `model` runs on the backend of the matrix.
    matrix = validate_feature_matrix(
        LSBH(backend=backend, executor=executor), data.values, reset=True, estimate_cost=model._estimate_cost
    )
    prepared = prepare_data(matrix, args.preprocess, subjects=subjects)
    prepared = standardize_mixed_units(prepared, args.standardize)
    values, notes = prepared.values, [*data.notes, *format_notes(prepared.notices)]
    if subjects is not None and values.shape[0] < matrix.shape[0]:
        # The fit merges duplicate rows, and a view identifies an average by its first replicate.
        values = copy_columns(values, np.arange(values.shape[1]))
    model.set_params(statistic=args.statistic or _choose_statistic(values, notes)).fit(values)

    features = describe.add_symbols(
        report.build_feature_table(model.selector_, data.feature_names), study.get_symbols()
    )
    model.labels_ = model.labels_[prepared.observation_ids]
    clusters = report.build_cluster_table(model, data.sample_ids, data.labels)
    # The report pairs each cluster label with a row, so merged rows are repeated.
    if values.shape[0] < len(model.labels_):
        values = values.select_rows(prepared.observation_ids)
    annotations = study.get_annotations(include_labels=True)
    confounders = describe.compute_cluster_associations(model.labels_, annotations, subjects=subjects)
    with output_directory.stage_files() as staging_directory:
        write_tables(
            staging_directory,
            {
                "features": features,
                "clusters": clusters,
                "confounders": confounders,
                "subgroup_annotations": describe.tabulate_annotations(
                    model.labels_, annotations, subjects=subjects
                ),
            },
        )
        report.write_screening_report(
            staging_directory,
            model,
            values,
            features,
            clusters,
            title=args.data.name,
            notes=notes,
            confounders=confounders,
            annotations=annotations,
        )
    print(
        *notes,
        *report.format_screening_summary(model),
        *describe.format_confounder_warnings(confounders),
        f"Results are in {output_directory.path}; open report.html.",
        sep="\n",
    )
