"""Atomic writing of an output directory, which never replaces a file that lsbh did not write."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

MANIFEST_NAME = ".lsbh-files.json"
"""Lists the checksums of the inputs and of the files written. Only those files are replaced or removed."""
RUN_RECORD_NAME = "run.json"

# A spreadsheet evaluates text that starts with one of these signs, except signed numbers and bare signs.
_FORMULA_PATTERN = re.compile(r"(?![+-](\d+\.?\d*([eE][+-]?\d+)?)?\Z)\s*[=+\-@]|[\t\r]")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a data frame as UTF-8 CSV, without its index.

    Parameters
    ----------
    path : Path
        The output file.
    table : DataFrame
        Strings that a spreadsheet would evaluate as formulas get a leading apostrophe.
    """
    escaped_table = table.apply(
        lambda column: column if column.dtype.kind in "biuf" else _escape_column(column)
    )
    # With both characters in the line ending, the writer quotes a cell that holds either.
    escaped_table.rename(columns=_escape_formula).to_csv(
        path, index=False, encoding="utf-8", lineterminator="\r\n"
    )


def _escape_column(column: pd.Series) -> pd.Series:
    """Apply `_escape_formula` to each cell of `column`."""
    return pd.Series([_escape_formula(cell) for cell in column], column.index, object)


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe if a spreadsheet would evaluate `cell` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell


def _compute_checksum(path: Path) -> str:
    """Return the SHA-256 digest of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of all files under `directory`."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


@dataclass(frozen=True)
class OutputDirectory:
    """The output directory of one command. It need not exist, and may contain other files and `inputs`.

    Call `validate_targets` before the analysis, and write inside the `stage_files` context.

    Parameters
    ----------
    path : Path
        The output directory.
    command : str
        The name of the command that writes the results.
    inputs : sequence of Path, default=()
        The input files. Their checksums identify the data, and they are never replaced.
    overwrite : bool, default=False
        Whether results of other inputs, or of another command, may be replaced.
    run_record : dict, optional
        The command line and the software versions. With the checksums of `inputs`, it is written as run.json.
    """

    path: Path
    command: str
    inputs: Sequence[Path] = ()
    overwrite: bool = False
    run_record: dict[str, Any] | None = None

    @cached_property
    def _input_checksums(self) -> list[str] | None:
        """The checksums of `inputs`; None if one is not a regular file, as a pipe is read once."""
        return (
            list(map(_compute_checksum, self.inputs)) if all(path.is_file() for path in self.inputs) else None
        )

    def validate_targets(self, names: Iterable[str]) -> None:
        """Verify that the results can be written and the previous results removed.

        Parameters
        ----------
        names : iterable of str
            The paths of the output files, relative to `path`.

        Raises
        ------
        OSError
            If `path` is not a writable directory, or a target is an input, is not managed by lsbh, or
            belongs to other inputs or another command while `overwrite` is False.
        """
        managed_files, edited_files = self._classify_previous_files()
        for name in sorted(
            {*names, *([RUN_RECORD_NAME] if self.run_record else []), *managed_files, *edited_files}
        ):
            target = self.path / name
            nearest_ancestor = next(
                directory for directory in target.absolute().parents if os.path.lexists(directory)
            )
            if not nearest_ancestor.is_dir():
                raise NotADirectoryError(f"{nearest_ancestor} is not a directory. Choose another --out.")
            if not os.access(nearest_ancestor, os.W_OK | os.X_OK):
                raise PermissionError(
                    f"The directory {nearest_ancestor} is not writable. Choose another --out."
                )
            if target.exists() and any(path.exists() and target.samefile(path) for path in self.inputs):
                raise FileExistsError(f"The results would replace the input {target}. Choose another --out.")
            if os.path.lexists(target) and name not in managed_files:
                raise FileExistsError(
                    f"{target} was not written by lsbh, or has been edited since, and the results would "
                    "replace it. Move it, or choose another --out."
                )
        # The reader reports an input that does not exist.
        if all(path.exists() for path in self.inputs):
            input_checksums = self._input_checksums
            if managed_files and not self.overwrite:
                self._validate_provenance(input_checksums)

    def _validate_provenance(self, input_checksums: list[str] | None) -> None:
        """Raise unless the previous results are from the same command and from the same inputs."""
        manifest = json.loads((self.path / MANIFEST_NAME).read_bytes())
        if (command := manifest.get("command")) != self.command:
            description = f"the results of 'lsbh {command}'"
        elif input_checksums is None or not isinstance(manifest.get("inputs"), list):
            description = "results that cannot be verified to come from the same input files"
        elif not _is_same_data(manifest["inputs"], input_checksums):
            description = "the results of other input files"
        else:
            return
        raise FileExistsError(
            f"{self.path} holds {description}. Choose another --out, or add --overwrite to replace them."
        )

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Replace the previous results by the files written in this context, if it exits without error.

        Yields
        ------
        Path
            An empty staging directory.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".lsbh-unfinished-", dir=self.path) as temporary_directory:
            staging_directory, backup_directory = (
                Path(temporary_directory, "new"),
                Path(temporary_directory, "old"),
            )
            staging_directory.mkdir()
            yield staging_directory
            self._write_run_record(staging_directory)
            checksums = {
                name: _compute_checksum(staging_directory / name) for name in _list_files(staging_directory)
            }
            self.validate_targets(checksums)
            manifest = {"command": self.command, "inputs": self._input_checksums, "files": checksums}
            (staging_directory / MANIFEST_NAME).write_text(json.dumps(manifest, indent=1))
            previous_files = self._classify_previous_files()[0]
            # In this order the manifest covers every file that is in place, even if the power fails.
            obsolete_files = [*previous_files, MANIFEST_NAME] if (self.path / MANIFEST_NAME).exists() else []
            moves = [(self.path / name, backup_directory / name) for name in obsolete_files]
            _move_files(
                moves + [(staging_directory / name, self.path / name) for name in (MANIFEST_NAME, *checksums)]
            )
        for directory in {(self.path / name).parent for name in previous_files} - {self.path}:
            with suppress(OSError):
                directory.rmdir()

    def _write_run_record(self, directory: Path) -> None:
        """Write `run_record` to `directory`, with the checksums that the inputs had before the analysis."""
        if self.run_record:
            pairs = zip(self.inputs, self._input_checksums or [], strict=False)
            inputs = [{"path": str(path), "sha256": checksum} for path, checksum in pairs]
            text = json.dumps({**self.run_record, "inputs": inputs}, indent=1, default=str)
            (directory / RUN_RECORD_NAME).write_text(f"{text}\n", encoding="utf-8")

    def _classify_previous_files(self) -> tuple[list[str], list[str]]:
        """Return the files of the previous run that are unmodified, and those that were edited."""
        try:
            checksums = dict(json.loads((self.path / MANIFEST_NAME).read_bytes())["files"])
        except (OSError, ValueError, KeyError, TypeError):
            return [], []
        paths, root = {name: self.path / name for name in checksums}, self.path.resolve()
        existing_files = [
            name for name, path in paths.items() if path.is_file() and root in path.resolve().parents
        ]
        managed_files = [name for name in existing_files if _compute_checksum(paths[name]) == checksums[name]]
        return managed_files, [name for name in existing_files if name not in managed_files]


def _is_same_data(previous: Sequence[str], current: Sequence[str]) -> bool:
    """Return whether two lists of input checksums are equal, or one only adds a file (a sample sheet)."""
    shorter, longer = sorted([previous, current], key=len)
    return all(checksum in longer for checksum in shorter) if shorter else not longer


def _move_files(moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename every (source, target), or none if one fails, as it does for a file that is open in Excel."""
    with ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(_undo_move, target, source)
            source.replace(target)
        undo.pop_all()


def _undo_move(target: Path, source: Path) -> None:
    """Move `target` back to `source`, if the move occurred."""
    if not source.exists():
        target.replace(source)
