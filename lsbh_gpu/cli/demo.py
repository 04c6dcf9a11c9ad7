"""`lsbh demo`: the paper's simulation."""

from argparse import ArgumentParser, Namespace

from lsbh_gpu.cli import options, run

SUMMARY = "Find the two subgroups hidden in simulated data. Needs no files."


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `lsbh demo` to `parser`."""
    options.add_output_arguments(parser, has_default=False)
    options.add_backend_arguments(parser)


def main(args: Namespace) -> None:
    """Run `lsbh demo` with the parsed command line `args`."""
    import pandas as pd

    from lsbh_gpu.cli import analysis
    from lsbh_gpu.cli.study import Study
    from lsbh_gpu.data.simulation import simulate
    from lsbh_gpu.io import Dataset

    output_directory = args.out and options.prepare_output_directory(args, "run", analysis.OUTPUT_FILES)
    model, (X, y, groups) = run.create_estimator(args), simulate(rng=args.seed)
    print(
        "The simulation of Dazard and Rao (2010): class G1 is one Gaussian group, and class G2 hides two.\n"
        "Only x1, x2 and x3 separate the groups. The analysis receives the classes, not the groups.\n",
        flush=True,
    )
    sample_ids = [f"sample{row + 1}" for row in range(len(X))]
    feature_names = [f"x{column + 1}" for column in range(X.shape[1])]
    data = Dataset(X, sample_ids, feature_names, y.astype(object), pd.DataFrame(index=sample_ids))
    analysis.run_analysis(
        model, Study(data), output_directory, title="The simulation of Dazard and Rao (2010)"
    )
    contingency_table = pd.crosstab(groups, model.labels_).rename(
        index=lambda group: f"  true group {'ABC'[group]}"
    )
    print(
        "\nComparison with the true groups:",
        contingency_table.add_prefix("subgroup ").rename_axis(index=None, columns=None),
        sep="\n",
    )
    if not output_directory:
        print("\nAdd --out DIR for the tables and the report. For your own data, see 'lsbh run --help'.")
