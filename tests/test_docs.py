"""The manual's examples, links and API reference."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import lsbh_gpu
from lsbh_gpu.cli.app import build_parser, main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse_commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lsbh ")]


@parametrize_pages
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for block_index, (language, block) in enumerate(blocks):
        if language == "python":
            # A kernel must be defined in a source file.
            script = tmp_path / f"example_{block_index}.py"
            script.write_text(block, "utf-8")
            namespace = runpy.run_path(str(script), namespace, "example")
        elif page.name != "example.md":
            # Only the worked example creates the files that its commands read.
            assert all(build_parser().parse_args(arguments) for arguments in parse_commands(block))
        elif language == "sh":
            assert all(main(arguments) == 0 for arguments in parse_commands(block))
        else:
            output = capsys.readouterr().out
            assert all(line in output for line in block.splitlines())


@parametrize_pages
def test_links_resolve_on_github(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_reference_lists_every_top_level_name():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert set(re.findall(r":: lsbh_gpu\.(\w+)$", reference, re.M)) == set(lsbh_gpu.__all__)
