"""`lsbh run`: subgroup discovery from input files to an output directory."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from lsbh_gpu.cli import options
from lsbh_gpu.cli.options import create_integer_parser, parse_fraction

if TYPE_CHECKING:
    from lsbh_gpu.estimators.lsbh import LSBH

SUMMARY = "Find the subgroups in a table, and write tables, rules, a model and a report."


def parse_counts(text: str) -> int | list[int]:
    """Convert an argument to one positive integer, or to a list if it has several separated by commas."""
    numbers = [create_integer_parser(1)(item) for item in text.split(",")]
    return numbers if len(numbers) > 1 else numbers[0]


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `lsbh run` to `parser`."""
    options.add_input_arguments(parser)
    options.add_subject_argument(parser)
    options.add_survival_arguments(parser)
    options.add_output_arguments(parser)
    add_argument = parser.add_argument_group("analysis").add_argument
    options.add_covariate_argument(add_argument)
    add_argument(
        "--exclude-features",
        metavar="FILE",
        type=Path,
        help="a list of feature ids or symbols to keep out of the search, such as those of chrX and chrY",
    )
    add_argument(
        "--method",
        choices=("calibrated", "paper"),
        help="calibrated, the default, splits at significant antimodes (density valleys); paper follows "
        "Dazard and Rao (2010), whose p-values are not calibrated",
    )
    add_argument(
        "--response",
        choices=("classes", "continuous"),
        help="labels are classes by default, even if numeric; continuous runs bump hunting on their values",
    )
    add_argument(
        "--n-subgroups",
        metavar="K|best",
        type=options.parse_cut,
        help="cut the hierarchy into K subgroups in all, or where the method finds best; either can include "
        "splits that are not significant (default: the significant splits)",
    )
    add_argument(
        "--significance",
        metavar="LEVEL",
        type=parse_fraction,
        help="the family-wise error rate of the splits (default: 0.05; 0.01 with --method paper)",
    )
    add_argument(
        "--hunt-in", metavar="CLASS", action="append", help="search only this class; may be repeated"
    )
    options.add_preprocessing_arguments(add_argument)
    add_argument(
        "--screening",
        choices=("spread", "critical_bandwidth", "ks"),
        help="first select features by higher criticism of this statistic",
    )
    add_argument = parser.add_argument_group(
        "resampling and PRIM (the defaults depend on the method)"
    ).add_argument
    for name, minimum, text in (
        ("test", 1, "Monte Carlo replicates for each test; the default method otherwise uses a table"),
        ("outer", 0, "outer resamples of the bootstrap that tunes PRIM; 0 is the paper's untuned variant"),
        ("inner", 2, "inner resamples of that bootstrap"),
    ):
        add_argument(
            f"--{name}-resamples",
            dest=f"n_{name}_resamples",
            metavar="N",
            type=create_integer_parser(minimum),
            help=text,
        )
    add_argument(
        "--stability-subsamples",
        metavar="N",
        type=create_integer_parser(0),
        help="refits for the stability scores of the default method; 0 skips them",
    )
    add_argument(
        "--peel-fraction",
        metavar="ALPHA",
        type=parse_fraction,
        help="PRIM's peel fraction; with --min-support, disables tuning",
    )
    add_argument(
        "--min-support",
        metavar="BETA",
        type=parse_fraction,
        help="the minimum fraction of the samples in a box",
    )
    add_argument = parser.add_argument_group("for --method paper and --response continuous").add_argument
    add_argument(
        "--components",
        dest="n_components",
        metavar="N",
        type=create_integer_parser(1),
        help="default: chosen stepwise",
    )
    add_argument(
        "--nonzero",
        dest="n_nonzero",
        metavar="N[,N...]",
        type=parse_counts,
        help="the number of nonzero loadings in all components, or in each (default: chosen stepwise)",
    )
    add_argument("--decorrelate", action=BooleanOptionalAction, help="make the loadings orthogonal")
    add_argument("--paste", action=BooleanOptionalAction, help="paste PRIM's boxes")
    add_argument(
        "--stopping-rule",
        choices=("conservative", "liberal"),
        help="select the minimum number of modes not rejected (default), or that with the largest p-value",
    )
    options.add_backend_arguments(parser)


def create_estimator(args: Namespace) -> "LSBH":
    """Create the estimator, with each parameter taken from the option of the same name."""
    from lsbh_gpu.backends import get_backend
    from lsbh_gpu.estimators.lsbh import LSBH

    # An unusable GPU or scheduler is reported before a large file is read.
    get_backend("numpy" if args.backend == "auto" else args.backend, args.scheduler)
    model = LSBH(**options.get_backend_parameters(args))
    user_values = {name: getattr(args, name, None) for name in model.get_params()}
    return model.set_params(**{name: value for name, value in user_values.items() if value is not None})


def main(args: Namespace) -> None:
    """Run `lsbh run` with the parsed command line `args`."""
    if (args.peel_fraction is None) != (args.min_support is None):
        raise ValueError(
            "--peel-fraction and --min-support must both be set or both be omitted; "
            f"got --peel-fraction={args.peel_fraction}, --min-support={args.min_support}."
        )
    from lsbh_gpu.cli import analysis
    from lsbh_gpu.cli.study import read_study

    output_directory = options.prepare_output_directory(args, "run", analysis.OUTPUT_FILES)
    model, study = create_estimator(args), read_study(args)
    if study.data.labels is None and (args.response == "continuous" or args.hunt_in):
        option = "--hunt-in" if args.hunt_in else "--response continuous"
        raise ValueError(f"{option} requires labels; got none. Specify their column with --label-column.")
    analysis.run_analysis(
        model,
        study,
        output_directory,
        title=args.data.name,
        n_subsamples=args.stability_subsamples,
    )
