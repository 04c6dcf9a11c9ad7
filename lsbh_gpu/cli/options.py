"""The options that several commands share, and their conversion to Python objects."""

import os
import shlex
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lsbh_gpu.io import OutputDirectory

SURVIVAL_FILES = ("survival_tests.csv", "survival_hazard_ratios.csv", "survival_curves.csv")
# The attributes that `cli.app` adds to the parsed options.
_INTERNAL_ATTRIBUTES = ("main", "command", "command_line", "exit_stack")


def parse_fraction(text: str) -> float:
    """Convert an argument to a float strictly between 0 and 1."""
    if not 0 < float(text) < 1:
        raise ArgumentTypeError(f"must lie between 0 and 1; got {text}")
    return float(text)


def create_integer_parser(minimum: int) -> Callable[[str], int]:
    """Return an argument converter for integers of at least `minimum`."""

    def parse_integer(text: str) -> int:
        """Convert an argument to an integer, and verify its lower bound."""
        if int(text) < minimum:
            raise ArgumentTypeError(f"must be at least {minimum}; got {text}")
        return int(text)

    return parse_integer


def parse_decimal(text: str) -> str:
    """Convert the argument of --decimal to a decimal mark."""
    if text not in ("point", "comma", ".", ","):
        raise ArgumentTypeError(f"must be point or comma; got {text!r}")
    return "." if text in ("point", ".") else ","


def parse_non_detects(text: str) -> str | float:
    """Convert the argument of --non-detects to a number, or keep it as the name of a method."""
    try:
        return float(text)
    except ValueError:
        return text


def parse_cut(text: str) -> int | str:
    """Convert the argument of --n-subgroups to a positive integer, or keep it as the name of a cut."""
    if text in ("best", "significant"):
        return text
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a positive integer, best or significant; got {text!r}")
    return int(text)


def add_input_arguments(parser: ArgumentParser, *, has_cluster_labels: bool = False) -> None:
    """Add DATA and the options that `read_study` uses. With `has_cluster_labels`, the labels are clusters."""
    parser.add_argument(
        "data",
        metavar="DATA",
        type=Path,
        help="measurements: CSV, TSV or text (gzipped or not), xlsx, Parquet, GCT, GEO matrix or SOFT, h5ad, "
        "or a 10x directory or h5 file",
    )
    group = parser.add_argument_group("input")
    group.add_argument("--labels", metavar="SHEET", type=Path, help="a sample sheet, or a CLS file")
    group.add_argument(
        "--cluster-column" if has_cluster_labels else "--label-column",
        dest="label_column",
        metavar="NAME",
        required=has_cluster_labels,
        help=f"the column of DATA or SHEET with the {'clusters' if has_cluster_labels else 'labels'}",
    )
    group.add_argument(
        "--samples-in", choices=("rows", "columns"), help="the orientation of DATA (default: inferred)"
    )
    group.add_argument(
        "--id-column",
        metavar="NAME",
        help="the column of DATA or SHEET with the sample ids or feature ids (default: inferred)",
    )
    group.add_argument(
        "--symbol-column",
        metavar="NAME",
        help="the column of DATA with gene symbols, to show beside the feature ids (default: inferred)",
    )
    group.add_argument(
        "--layer", metavar="NAME", help="a layer of an h5ad file, or raw, to read instead of X"
    )
    group.add_argument(
        "--use-rep", metavar="NAME", help="a key of an h5ad file's obsm, such as X_pca, to read instead of X"
    )
    group.add_argument(
        "--annotation-column",
        metavar="NAME",
        action="append",
        default=[],
        help="a numeric column of DATA that is not a feature, such as age or batch; may be repeated",
    )
    group.add_argument(
        "--keep-column",
        metavar="NAME",
        action="append",
        default=[],
        help="a column or row of DATA to retain as a feature or sample; may be repeated",
    )
    group.add_argument(
        "--decimal",
        metavar="{point,comma}",
        type=parse_decimal,
        help="the decimal mark; needed only for ambiguous numbers such as 1.034",
    )
    group.add_argument(
        "--missing-value",
        metavar="CODE",
        action="append",
        default=[],
        help="another code for a missing value, such as -1 or QNS; may be repeated",
    )
    group.add_argument(
        "--no-missing-codes",
        dest="infer_missing_codes",
        action="store_false",
        help="read -999, 9999 and similar codes as numbers, even where they lie apart from the other values",
    )
    group.add_argument(
        "--non-detects",
        metavar="METHOD",
        type=parse_non_detects,
        help="the replacement for cells such as ND or <0.1: limit, half-limit, missing or a number",
    )
    group.add_argument(
        "--worksheet", metavar="NAME", help="the worksheet of DATA, where several hold numbers"
    )
    group.add_argument(
        "--labels-worksheet", metavar="NAME", help="the worksheet of SHEET, where it has several"
    )


def add_subject_argument(parser: ArgumentParser) -> None:
    """Add --subject-column, which `read_study` reads as an annotation."""
    parser.add_argument(
        "--subject-column",
        metavar="NAME",
        help="a column of subject ids; the replicates of one subject are one observation",
    )


def add_covariate_argument(add_argument: Callable[..., Any]) -> None:
    """Add --adjust-for by the `add_argument` method of a parser or group."""
    add_argument(
        "--adjust-for",
        metavar="COLUMN",
        nargs="+",
        action="extend",
        default=[],
        help="remove the effects of these columns of DATA or SHEET, such as batch, sex or age",
    )


def add_survival_arguments(parser: ArgumentParser) -> None:
    """Add --time-column and --event-column, which `read_study` parses."""
    group = parser.add_argument_group("survival (compared among the subgroups, and not used to find them)")
    group.add_argument(
        "--time-column", metavar="NAME", help="the column of DATA or SHEET with follow-up times"
    )
    group.add_argument(
        "--event-column",
        metavar="NAME",
        help="the column with the events: 1/0, Dead/Alive, 1:DECEASED or similar",
    )


def add_preprocessing_arguments(add_argument: Callable[..., Any]) -> None:
    """Add --preprocess and --standardize by the `add_argument` method of a parser or group."""
    add_argument(
        "--preprocess",
        choices=("auto", "none", "log", "counts"),
        default="auto",
        help="auto, the default, takes logarithms of raw counts and unlogged intensities",
    )
    add_argument(
        "--standardize",
        action=BooleanOptionalAction,
        help="divide each feature by its standard deviation (default: if they may be in different units)",
    )


def add_output_arguments(parser: ArgumentParser, *, has_default: bool = True) -> None:
    """Add --out and --overwrite, which `prepare_output_directory` uses."""
    default_text = " (default: a new directory, named after DATA)" if has_default else ""
    parser.add_argument("-o", "--out", metavar="DIR", type=Path, help=f"the output directory{default_text}")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace results that DIR holds from other input files or another command",
    )


def add_backend_arguments(parser: ArgumentParser) -> None:
    """Add the options that `get_backend_parameters` uses."""
    group = parser.add_argument_group("computation")
    group.add_argument(
        "--backend",
        choices=("auto", "numpy", "cuda"),
        default="auto",
        help="auto, the default, uses a GPU if one is available",
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler for distributed resampling")
    group.add_argument(
        "--seed", type=create_integer_parser(0), default=0, help="the random seed (default: 0)"
    )


def get_backend_parameters(args: Namespace) -> dict[str, Any]:
    """Return the estimator's keyword arguments for --backend, --scheduler and --seed."""
    return {"backend": args.backend, "executor": args.scheduler, "random_state": args.seed}


def _create_default_directory(args: Namespace) -> Path:
    """Create an output directory with an unused name. It is removed at exit if it is still empty."""
    name = Path(os.path.abspath(args.data)).name
    stem = name if args.data.is_dir() else Path(name.removesuffix(".gz")).stem
    for number in count(1):
        path = Path(f"lsbh-{args.command}-{stem}" + (f"-{number}" if number > 1 else ""))
        # Creation is atomic, so concurrent commands get different directories.
        with suppress(FileExistsError):
            path.mkdir()
            break
    args.exit_stack.callback(_remove_empty_directory, path)
    return path


def _remove_empty_directory(path: Path) -> None:
    """Remove the directory `path` if it is empty."""
    with suppress(OSError):
        path.rmdir()


def prepare_output_directory(args: Namespace, command: str, names: Sequence[str]) -> "OutputDirectory":
    """Return --out or its default, after validating the output files `names`. Other paths are inputs."""
    from lsbh_gpu.estimators.model_file import get_software_versions
    from lsbh_gpu.io import OutputDirectory
    from lsbh_gpu.io.read import list_input_files

    option_values = {name: value for name, value in vars(args).items() if name not in _INTERNAL_ATTRIBUTES}
    inputs = [
        path
        for name, value in option_values.items()
        if isinstance(value, Path) and name != "out"
        for path in (list_input_files(value) if name == "data" else [value])
    ]
    run_record = {
        "command": shlex.join(args.command_line),
        "options": option_values,
        "versions": get_software_versions(),
    }
    output_directory = OutputDirectory(
        args.out or _create_default_directory(args), command, inputs, args.overwrite, run_record
    )
    output_directory.validate_targets([*names, *(SURVIVAL_FILES if option_values.get("time_column") else ())])
    return output_directory
