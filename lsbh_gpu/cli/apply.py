"""`lsbh apply`: assignment of a validation cohort with a saved model, and replication tests."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lsbh_gpu.cli import options

SUMMARY = "Assign a validation cohort with a saved model, and test whether each split replicates."
OUTPUT_FILES = (
    "assignments.csv",
    "tests.csv",
    "missing_features.csv",
    "confounders.csv",
    "scores.csv",
    "subgroup_annotations.csv",
    "report.html",
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `lsbh apply` to `parser`."""
    parser.add_argument("model", metavar="MODEL", type=Path, help="the model.json that 'lsbh run' wrote")
    options.add_input_arguments(parser)
    options.add_subject_argument(parser)
    options.add_survival_arguments(parser)
    options.add_output_arguments(parser)
    parser.add_argument(
        "--harmonize",
        action="store_true",
        help="map DATA, from another platform or laboratory, to the scale of the training data",
    )
    parser.add_argument(
        "--significance",
        metavar="LEVEL",
        type=options.parse_fraction,
        help="the family-wise error rate of the replication tests (default: as in the fit, or 0.05)",
    )
    parser.add_argument(
        "--n-subgroups",
        metavar="K|best",
        type=options.parse_cut,
        help="use the cut with K subgroups, the best cut or, with 'significant', the significant splits "
        "(default: the cut of the fit)",
    )
    options.add_backend_arguments(parser)


def main(args: Namespace) -> None:
    """Run `lsbh apply` with the parsed command line `args`."""
    # The file, and not its directory, is the input that the output directory identifies and protects.
    if args.model.is_dir():
        args.model /= "model.json"
    output_directory = options.prepare_output_directory(args, "apply", OUTPUT_FILES)

    import pandas as pd

    from lsbh_gpu import describe
    from lsbh_gpu.cli import summary, tables
    from lsbh_gpu.cli.study import read_study
    from lsbh_gpu.estimators.lsbh import load
    from lsbh_gpu.report import write_apply_report

    model = load(args.model)
    model.set_params(
        significance=args.significance or model.significance, **options.get_backend_parameters(args)
    )
    study = read_study(
        args, feature_names=model.rules_.feature_names, model_covariates=model.covariate_names_
    )
    data = study.data
    summary.print_dataset_summary(data)
    result = model.apply(
        data.values,
        data.parse_response() if model.response == "continuous" else data.labels,
        subjects=study.subjects,
        covariates=study.covariates,
        harmonize=args.harmonize,
        sample_ids=data.sample_ids,
        feature_names=data.feature_names,
        n_subgroups=args.n_subgroups,
    )
    # To a model without classes, an inferred label column is one more annotation.
    annotations = study.get_annotations(
        include_labels=model.rules_.classes is None and model.response == "classes"
    )
    confounders = describe.compute_cohort_associations(
        model, result, annotations, subjects=study.subjects, n_subgroups=args.n_subgroups
    )
    labels, tests = (
        result.assignments["subgroup"].to_numpy(),
        tables.add_likely_causes(result.tests, confounders),
    )
    survival = tables.compare_outcomes(study, labels, result.training_subgroups)
    with output_directory.stage_files() as staging_directory:
        tables.write_tables(
            staging_directory,
            {
                "assignments": result.assignments,
                "tests": tests,
                "missing_features": pd.DataFrame({"feature": result.missing_features}),
                "confounders": confounders,
                "scores": describe.compute_cohort_scores(model, result, n_subgroups=args.n_subgroups),
                "subgroup_annotations": describe.tabulate_annotations(
                    labels, annotations, subjects=study.subjects
                ),
                **tables.build_survival_tables(survival),
            },
        )
        write_apply_report(
            staging_directory,
            model,
            result,
            notes=data.notes,
            title=args.data.name,
            confounders=confounders,
            annotations=annotations,
            survival=survival.comparison if survival else None,
        )
    print(
        summary.format_apply_summary(result, tests, confounders, survival),
        summary.format_output_location(output_directory.path),
        sep="\n",
    )
