"""The `lsbh` command: argument parsing, error reporting and exit statuses."""

import argparse
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, NoReturn

from lsbh_gpu import __version__

COMMANDS = (
    "demo",
    "run",
    "apply",
    "validate",
    "screen",
    "doctor",
)
"""Modules of `lsbh_gpu.cli`."""

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
# The time for cleanup after Ctrl-C: enough to remove a staging directory, and short enough to seem immediate.
CLEANUP_TIMEOUT_SECONDS = 1.0


class _ArgumentParser(argparse.ArgumentParser):
    """An argument parser that reports a usage error on one line."""

    def error(self, message: str) -> NoReturn:
        """Print `message` and exit with `EXIT_USAGE`."""
        self.exit(EXIT_USAGE, f"lsbh: error: {message}. See '{self.prog} --help'.\n")


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of all subcommands, without importing NumPy or other heavy packages."""
    parser = _ArgumentParser(
        prog="lsbh",
        description="Find hidden subgroups in high-dimensional data, by Local Sparse Bump Hunting.",
        epilog="Start with 'lsbh demo'. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"lsbh {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"lsbh_gpu.cli.{name}")
        command = subparsers.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(command)
        command.add_argument("--quiet", action="store_true", help="hide progress output")
        command.add_argument("--traceback", action="store_true", help="show the traceback of an error")
        command.set_defaults(main=module.main, command=name)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `lsbh` command.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments after the program name. By default ``sys.argv[1:]``.

    Returns
    -------
    int
        The exit status: 0 on success, 1 on an error, and 2 if no subcommand is specified.
    """
    parser = build_parser()
    args = parser.parse_args(argv)
    if "main" not in args:
        parser.print_help()
        return EXIT_USAGE
    args.command_line = ["lsbh", *(sys.argv[1:] if argv is None else argv)]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot encode must not abort a finished analysis.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _handle_sigint():
            return _run_command(args)
    except KeyboardInterrupt:
        _exit_interrupted()
    except BrokenPipeError:
        # The consumer, such as `head`, closed the pipe. Flushing stdout at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILURE
    except Exception as error:
        if args.traceback:
            raise
        print(f"lsbh: error: {_format_error(error)}", file=sys.stderr)
        return EXIT_FAILURE


def _exit_interrupted() -> NoReturn:
    """Report the interrupt, and terminate the process immediately."""
    print("\nlsbh: interrupted.", file=sys.stderr, flush=True)
    # A normal exit would wait for the threads that are still inside a kernel.
    os._exit(EXIT_INTERRUPTED)


@contextmanager
def _handle_sigint() -> Iterator[None]:
    """Make Ctrl-C end the process even if a library suppresses KeyboardInterrupt, as some do on import."""

    def raise_interrupt(*_: Any) -> NoReturn:
        """Start the cleanup timeout, and raise KeyboardInterrupt."""
        # Otherwise Python prints a traceback for an unraisable exception, as in a compiler callback.
        sys.unraisablehook = lambda _: None
        threading.Timer(CLEANUP_TIMEOUT_SECONDS, _exit_interrupted).start()
        raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as exit_stack:
        if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            exit_stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, raise_interrupt))
        yield


def _run_command(args: argparse.Namespace) -> int:
    """Run the selected subcommand with progress and warnings on stderr, and return its exit status."""
    from lsbh_gpu import progress

    with progress.shown(not args.quiet), warnings.catch_warnings(), ExitStack() as args.exit_stack:
        warnings.showwarning = _show_warning
        status = args.main(args)
    sys.stdout.flush()
    return status or 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Print a warning without its source location."""
    print(f"lsbh: warning: {message}", file=sys.stderr)


def _format_error(error: Exception) -> str:
    """Format an exception as a one-line message."""
    text = " ".join(str(error).splitlines())
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | OSError | ImportError | MemoryError | RuntimeError) and text:
        return text
    return f"{type(error).__name__}: {text} (Unexpected error. Add --traceback for details.)"
