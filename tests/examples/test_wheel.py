"""The wheel contains the shipped models."""

import zipfile
from pathlib import Path

import pytest

from helpers import ROOT, run_python

MAX_MODEL_BYTES = 3_000_000
LOAD_MODEL_SCRIPT = """
from cytojax.assays import heart
from cytojax.runtime import checkpoints

heart.Segmenter.load()
print(checkpoints.SHIPPED_DIRECTORY)
"""


@pytest.mark.full
def test_wheel_contains_five_small_models(tmp_path):
    run_python("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)

    # The working directory comes first on the path, so the script imports the extracted package.
    shipped_directory = Path(run_python("-c", LOAD_MODEL_SCRIPT, cwd=tmp_path).strip())

    assert shipped_directory.is_relative_to(tmp_path)
    model_directories = list(shipped_directory.iterdir())
    assert len(model_directories) == 5
    for directory in model_directories:
        assert sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) < MAX_MODEL_BYTES
