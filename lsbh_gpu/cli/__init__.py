"""One module for each subcommand of `lsbh`, listed in `lsbh_gpu.cli.app.COMMANDS`.

Each has a `SUMMARY` line, `add_arguments(parser)` and `main(args)`, which returns None or an exit status and
reports a problem by raising. Every `lsbh --help` imports them all, so they import NumPy, pandas and the rest
of the package only inside functions. `analysis` and `summary` are heavy, and are imported that way too.
"""

from lsbh_gpu.cli.app import main

__all__ = ["main"]
