"""Atomic output directories and CSV escaping."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lsbh_gpu.io import OutputDirectory, write_csv
from lsbh_gpu.io.output import MANIFEST_NAME


def write_files(path, files, command="run"):
    with OutputDirectory(path, command).stage_files() as staging_directory:
        for name, text in files.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).write_text(text)


def read_contents(path):
    paths = {file.relative_to(path).as_posix(): file for file in path.rglob("*")}
    return {
        name: file.is_file() and file.read_text() for name, file in paths.items() if name != MANIFEST_NAME
    }


def test_stage_files_removes_only_stale_managed_files(tmp_path):
    output_path = tmp_path / "new" / "out"
    write_files(output_path, {"a.csv": "1", "b.csv": "1", "figures/x.svg": "1"})
    (output_path / "mine.txt").write_text("mine")
    write_files(output_path, {"a.csv": "2"})
    assert read_contents(output_path) == {"a.csv": "2", "mine.txt": "mine"}


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_stage_files_preserves_previous_results_on_error(tmp_path, error):
    write_files(tmp_path, {"a.csv": "1"})

    def raise_while_staging():
        with OutputDirectory(tmp_path, "run").stage_files() as staging_directory:
            (staging_directory / "a.csv").write_text("2")
            raise error

    with pytest.raises(error):
        raise_while_staging()
    assert read_contents(tmp_path) == {"a.csv": "1"}


@pytest.mark.parametrize("failing_call_index", range(6))
def test_stage_files_rolls_back_failed_rename(tmp_path, monkeypatch, failing_call_index):
    write_files(tmp_path, {"a.csv": "1", "b.csv": "1"})
    replace, calls = Path.replace, iter(range(100))

    def replace_or_raise(source, target):
        if next(calls) == failing_call_index:
            raise PermissionError("open in another program")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_raise)
    with pytest.raises(PermissionError):
        write_files(tmp_path, {"a.csv": "2", "c.csv": "2"})
    assert read_contents(tmp_path) == {"a.csv": "1", "b.csv": "1"}
    write_files(tmp_path, {"a.csv": "3"})
    assert read_contents(tmp_path) == {"a.csv": "3"}


def test_validate_targets_rejects_unmanaged_file(tmp_path):
    (tmp_path / "tests.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"tests\.csv was not written by lsbh"):
        OutputDirectory(tmp_path, "run").validate_targets(["tests.csv"])
    with pytest.raises(FileExistsError):
        write_files(tmp_path, {"a.csv": "1", "tests.csv": "1"})
    assert read_contents(tmp_path) == {"tests.csv": "mine"}


def test_validate_targets_rejects_edited_file(tmp_path):
    write_files(tmp_path, {"a.csv": "1", "figures/x.svg": "1"})
    (tmp_path / "figures/x.svg").write_text("retouched")
    with pytest.raises(FileExistsError, match="edited"):
        OutputDirectory(tmp_path, "run").validate_targets(["a.csv"])


def test_validate_targets_rejects_inputs_and_other_command(tmp_path):
    write_files(tmp_path, {"a.csv": "1"})
    with pytest.raises(FileExistsError, match="the input"):
        OutputDirectory(tmp_path, "run", [tmp_path / "a.csv"]).validate_targets([])
    with pytest.raises(FileExistsError, match="results of 'lsbh run'"):
        OutputDirectory(tmp_path, "apply").validate_targets(["b.csv"])


def test_stage_files_ignores_manifest_paths_outside_directory(tmp_path):
    write_files(tmp_path / "out", {"a.csv": "1"})
    (tmp_path / "a.csv").write_text("1")
    manifest = json.loads((tmp_path / "out" / MANIFEST_NAME).read_text())
    manifest["files"]["../a.csv"] = manifest["files"]["a.csv"]
    (tmp_path / "out" / MANIFEST_NAME).write_text(json.dumps(manifest))
    write_files(tmp_path / "out", {"b.csv": "1"})
    assert (tmp_path / "a.csv").exists()


def test_validate_targets_rejects_file_as_parent(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        OutputDirectory(tmp_path / "file" / "out", "run").validate_targets(["a.csv"])


def test_write_csv_escapes_only_formulas(tmp_path):
    formulas = ["=SUM(A1)", "+A1", "-1+1", "@x", " =1", "\t=1", "\r=1"]
    safe_cells = ["-1", "+2.5e-3", "-", "+", "001", "a=b", "<b>", "腫瘍", 'a,"b"', "a\r=1", "a\nb"]
    cells = formulas + safe_cells
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=name": cells, "x": -np.ones(len(cells))}))
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    expected = [f"'{cell}" for cell in formulas] + safe_cells
    assert rows == [["'=name", "x"], *([cell, "-1.0"] for cell in expected)]


def test_write_csv_writes_header_of_empty_table(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame(columns=["a", "b"]))
    assert (tmp_path / "t.csv").read_text() == "a,b\n"


def write_results(directory, input_texts, *, command="run", overwrite=False, prefix="input"):
    inputs = [directory / f"{prefix}{index}.csv" for index in range(len(input_texts))]
    for path, text in zip(inputs, input_texts, strict=True):
        path.write_text(text)
    output_directory = OutputDirectory(directory / "out", command, inputs, overwrite=overwrite)
    output_directory.validate_targets(["a.csv"])
    with output_directory.stage_files() as staging_directory:
        (staging_directory / "a.csv").write_text(",".join(input_texts))


@pytest.mark.parametrize(
    ("first", "second"),
    [(["x"], ["y"]), (["model", "x"], ["other", "x"]), (["x", "sheet"], ["y"]), (["x"], []), ([], ["x"])],
)
def test_validate_targets_requires_overwrite_for_other_inputs(tmp_path, first, second):
    write_results(tmp_path, first)
    with pytest.raises(FileExistsError, match=r"other input files.*--overwrite"):
        write_results(tmp_path, second)
    assert read_contents(tmp_path / "out") == {"a.csv": ",".join(first)}
    write_results(tmp_path, second, overwrite=True)
    assert read_contents(tmp_path / "out") == {"a.csv": ",".join(second)}


def test_validate_targets_identifies_inputs_by_content(tmp_path):
    write_results(tmp_path, ["x"])
    write_results(tmp_path, ["x", "sheet"], prefix="renamed")
    assert read_contents(tmp_path / "out") == {"a.csv": "x,sheet"}


def test_validate_targets_requires_overwrite_without_input_checksums(tmp_path):
    write_results(tmp_path, ["x"])
    manifest = json.loads((tmp_path / "out" / MANIFEST_NAME).read_text())
    del manifest["inputs"]
    (tmp_path / "out" / MANIFEST_NAME).write_text(json.dumps(manifest))
    with pytest.raises(FileExistsError, match="cannot be verified"):
        write_results(tmp_path, ["x"])


def test_validate_targets_protects_inputs_and_edits_despite_overwrite(tmp_path):
    write_results(tmp_path, ["x"])
    write_results(tmp_path, ["y"], command="screen", overwrite=True)
    result_path = tmp_path / "out" / "a.csv"
    with pytest.raises(FileExistsError, match="the input"):
        OutputDirectory(tmp_path / "out", "apply", [result_path], overwrite=True).validate_targets([])
    result_path.write_text("edited")
    with pytest.raises(FileExistsError, match="edited"):
        write_results(tmp_path, ["z"], overwrite=True)
    assert result_path.read_text() == "edited"
