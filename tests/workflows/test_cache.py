from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from cytojax.assays.common.compression import CompressedLabels, compress_labels
from cytojax.assays.common.pixel_quality import PixelQuality
from cytojax.workflows.cache import MeasurementCache

LABELS = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
QUALITY = PixelQuality(0.25, 0.0)


class Peaks(NamedTuple):
    rows: np.ndarray
    count: int


@dataclass(frozen=True)
class Measurement:
    peaks_by_threshold: dict[float, Peaks]
    labels: CompressedLabels
    shape: tuple[int, ...]
    score: float
    note: str
    mask: np.ndarray | None
    optional: Peaks | None


MEASUREMENT = Measurement(
    peaks_by_threshold={0.4: Peaks(np.array([(1, 2.5)], [("y", "i4"), ("response", "f2")]), np.int64(1))},
    labels=CompressedLabels.from_parts([compress_labels(plane) for plane in LABELS], (3, 4)),
    shape=(2, 3),
    score=np.float32("nan"),
    note="5 µm",
    mask=np.zeros((0, 2), bool),
    optional=None,
)


def fetch_measurement(directory, key, measure):
    cache = MeasurementCache(directory, Measurement)
    entry = cache.fetch_entry([], key, measure)
    assert entry.quality == QUALITY
    return cache.open_measurements([entry])[0]


def test_cached_measurement_keeps_its_types_and_values(tmp_path):
    fetch_measurement(tmp_path, "key", lambda: (MEASUREMENT, QUALITY))
    restored = fetch_measurement(tmp_path, "key", lambda: pytest.fail("the cached measurement was not used"))
    peaks = restored.peaks_by_threshold[0.4]
    np.testing.assert_array_equal(peaks.rows, MEASUREMENT.peaks_by_threshold[0.4].rows, strict=True)
    np.testing.assert_array_equal(list(restored.labels), LABELS)
    np.testing.assert_array_equal(restored.mask, MEASUREMENT.mask, strict=True)
    assert (peaks.count, restored.shape, restored.note, restored.optional) == (1, (2, 3), "5 µm", None)
    assert np.isnan(restored.score)


@pytest.mark.parametrize("length_fraction", [0, 0.001, 0.5, 0.999])
def test_truncated_entry_is_measured_again(tmp_path, length_fraction):
    fetch_measurement(tmp_path, "key", lambda: (MEASUREMENT, QUALITY))
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    path.write_bytes(content[: int(length_fraction * len(content))])
    assert fetch_measurement(tmp_path, "key", lambda: (MEASUREMENT, QUALITY)).note == "5 µm"
