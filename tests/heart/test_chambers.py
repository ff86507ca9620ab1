"""The 3-D correction of the labels of single frames."""

import numpy as np

from cytojax.assays.heart.chambers import ChamberMap, compute_occupancy

Z, Y, X = np.ogrid[-23:24:2, :120, :160]


def build_sphere(y, x, radius):
    return Z**2 + (Y - y) ** 2 + (X - x) ** 2 < radius**2


TRUE_LABELS = np.select([build_sphere(40, 50, 20), build_sphere(40, 94, 20)], [1, 2]).astype(np.uint8)


def correct_volume(labels):
    chamber_map = ChamberMap.from_occupancy(np.stack([compute_occupancy(plane[None]) for plane in labels], axis=1))
    return np.concatenate([chamber_map.correct_labels(plane[None], z) for z, plane in enumerate(labels)])


def test_chamber_map_relabels_the_mislabelled_end_of_a_chamber():
    mislabelled = np.where((Z > 14) & (TRUE_LABELS == 2), 1, TRUE_LABELS)
    np.testing.assert_array_equal(correct_volume(mislabelled), TRUE_LABELS)


def test_chamber_map_removes_a_region_attached_by_a_narrow_neck():
    neck = (Z**2 + (X - 94) ** 2 < 9) & (abs(Y - 75) < 20)
    corrected = correct_volume(np.where(build_sphere(100, 94, 9) | neck, 2, TRUE_LABELS))
    np.testing.assert_array_equal(corrected[:, :58], TRUE_LABELS[:, :58])
    assert not corrected[:, 70:].any()
