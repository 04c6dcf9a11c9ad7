"""`lsbh validate`: tests of existing clusters, which merge those that are one population."""

from argparse import ArgumentParser, Namespace

from lsbh_gpu.cli import options

SUMMARY = "Test which of your clusters are separate populations, and merge the others."
OUTPUT_FILES = ("assignments.csv", "clusters.csv", "tests.csv", "confounders.csv", "report.html")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `lsbh validate` to `parser`."""
    options.add_input_arguments(parser, has_cluster_labels=True)
    options.add_subject_argument(parser)
    options.add_output_arguments(parser)
    add_argument = parser.add_argument_group("analysis").add_argument
    options.add_covariate_argument(add_argument)
    add_argument(
        "--significance",
        metavar="LEVEL",
        type=options.parse_fraction,
        help="the family-wise error rate of the tests (default: 0.05)",
    )
    options.add_preprocessing_arguments(add_argument)
    options.add_backend_arguments(parser)


def main(args: Namespace) -> None:
    """Run `lsbh validate` with the parsed command line `args`."""
    output_directory = options.prepare_output_directory(args, "validate", OUTPUT_FILES)

    import pandas as pd

    from lsbh_gpu import describe
    from lsbh_gpu.algorithms.search.config import DEFAULT_SIGNIFICANCE
    from lsbh_gpu.backends import get_backend
    from lsbh_gpu.cli import summary
    from lsbh_gpu.cli.study import read_study
    from lsbh_gpu.cli.tables import write_tables
    from lsbh_gpu.estimators.cluster_validation import validate_clusters
    from lsbh_gpu.report import clusters as report

    # An unusable GPU or scheduler is reported before a large file is read.
    get_backend("numpy" if args.backend == "auto" else args.backend, args.scheduler)
    try:
        study = read_study(args, keep_unlabeled=True)
    except ValueError as error:
        # The reader takes the clusters as labels, and its messages name the option of the other commands.
        raise ValueError(str(error).replace("--label-column", "--cluster-column")) from error
    data = study.data
    assert data.labels is not None
    summary.print_dataset_summary(data)
    significance = args.significance or DEFAULT_SIGNIFICANCE
    result = validate_clusters(
        data.values,
        data.labels,
        significance=significance,
        subjects=study.subjects,
        covariates=study.covariates,
        sample_ids=data.sample_ids,
        feature_names=data.feature_names,
        preprocess=args.preprocess,
        standardize=args.standardize,
        **options.get_backend_parameters(args),
    )
    assignments = pd.DataFrame({"sample": data.sample_ids, "cluster": data.labels, "group": result.labels})
    tests = report.join_cluster_names(result.tests)
    confounders = describe.compute_cluster_associations(
        result.labels, data.annotations, subjects=study.subjects
    )
    with output_directory.stage_files() as staging_directory:
        write_tables(
            staging_directory,
            {
                "assignments": assignments,
                "clusters": result.clusters,
                "tests": tests,
                "confounders": confounders,
            },
        )
        report.write_validation_report(
            staging_directory,
            result,
            significance=significance,
            notes=data.notes,
            title=args.data.name,
            confounders=confounders,
        )
    print(
        f"\n{report.format_validation_headline(result)}",
        summary.format_validation_summary(
            report.build_groups_table(result), tests, result.notes, confounders
        ),
        summary.format_output_location(output_directory.path),
        sep="\n",
    )
