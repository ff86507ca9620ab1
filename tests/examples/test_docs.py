"""The examples in the docstrings and in the manual run."""

import doctest
import importlib
import re

import pytest

from helpers import ROOT, run_python

SOURCE_DIRECTORY = ROOT / "src"


def extract_python_blocks(path):
    """Return the source of each Python code block in the Markdown file at `path`."""
    return re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL)


MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts)
    for path in sorted(SOURCE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]
# The code blocks of architecture.md are the files of a new assay, and have a separate test.
PAGES_WITH_EXAMPLES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if path.name != "architecture.md" and extract_python_blocks(path)
]


@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_give_documented_output(module_name):
    results = doctest.testmod(importlib.import_module(module_name))

    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.full
@pytest.mark.parametrize("path", PAGES_WITH_EXAMPLES, ids=lambda path: path.stem)
def test_manual_examples_run_in_page_order(path, tmp_path):
    script = "\n".join(extract_python_blocks(path))

    output = run_python("-c", script, cwd=tmp_path)  # This asserts an exit status of 0.

    assert output
