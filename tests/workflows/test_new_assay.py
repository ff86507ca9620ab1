"""The sixth assay of `docs/architecture.md`, added as that page says."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
import tifffile

from cytojax import assays
from cytojax.assays.common import analyse_arrays

from helpers import ROOT, run_command


@pytest.fixture
def intensity_spec(tmp_path, monkeypatch):
    package_directory = tmp_path / "packages/intensity"
    package_directory.mkdir(parents=True)
    (package_directory / "__init__.py").touch()
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    for file_name, source in re.findall(r"```python\n# src/cytojax/assays/intensity/(\S+)\n(.*?)```", page, re.DOTALL):
        (package_directory / file_name).write_text(source, encoding="utf-8")
    monkeypatch.setattr(assays, "__path__", [*assays.__path__, str(package_directory.parent)])
    monkeypatch.setattr(assays, "ASSAY_NAMES", (*assays.ASSAY_NAMES, "intensity"))
    yield assays.get_command_spec("intensity")
    for name in [name for name in sys.modules if name.startswith("cytojax.assays.intensity")]:
        del sys.modules[name]


def test_registered_assay_runs_as_a_command_and_on_arrays(intensity_spec, tmp_path):
    images = [np.full((8, 8), level, np.uint16) for level in (150, 400)]
    for name, image in zip("ab", images, strict=True):
        tifffile.imwrite(tmp_path / f"{name}.tif", image)
    (tmp_path / "samples.csv").write_text("file,dose\na.tif,0\nb.tif,5\n")
    assert run_command("intensity", tmp_path / "samples.csv", "--offset", 100, "--out", tmp_path / "out") == 0
    assert pd.read_csv(tmp_path / "out/intensities.csv")["mean"].tolist() == [50, 300]
    assert "The mean intensity is 175." in (tmp_path / "out/report.html").read_text(encoding="utf-8")

    assay = intensity_spec.load_assay_class()(intensity_spec.settings_type(offset=100))
    results = analyse_arrays(assay, images, {"dose": [0, 5]})
    assert (results.intensities["mean"].tolist(), results.chosen) == ([50, 300], {"control": "0"})
