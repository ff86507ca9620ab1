import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial import KDTree

from cytojax.assays.spots.density import compute_disc_overlap
from cytojax.assays.spots.features import CONTRAST_FEATURES, SIZE_FEATURES, compute_section_features, split_sections


def test_disc_overlap_matches_closed_form():
    assert compute_disc_overlap(np.array([[0.0, 0], [0, 5], [9, 9]]), 1) == pytest.approx((0, 1))
    assert compute_disc_overlap(np.ones((4, 2)), 1) == pytest.approx((1, 4))
    lens_area = 2 * np.pi / 3 - np.sqrt(3) / 2
    union_area = 2 * np.pi - lens_area
    assert compute_disc_overlap(np.array([[0.0, 0], [0, 1], [50, 50]]), 1) == pytest.approx(
        (lens_area / union_area, 3 * np.pi / (union_area + np.pi))
    )


@given(st.integers(0, 999), st.integers(2, 60))
def test_disc_overlap_matches_rasterised_discs(seed, point_count):
    radius = 1.5
    step = 0.05
    disc_area = np.pi * radius**2
    points = np.random.default_rng(seed).uniform(2, 18, (point_count, 2))
    grid = np.mgrid[0:20:step, 0:20:step].reshape(2, -1).T
    distances, nearest_indices = KDTree(points).query(grid, distance_upper_bound=radius)
    clusters = fclusterdata(points, 2 * radius, "distance", method="single")
    cluster_sizes = np.bincount(clusters)
    cluster_areas = np.bincount(clusters[nearest_indices[distances < radius]]) * step**2
    disc_count = cluster_sizes.max()
    area = cluster_areas[cluster_sizes == disc_count].min()
    expected_density = (disc_count * disc_area - area) / (area * (disc_count - 1)) if disc_count > 1 else 0

    overlap = compute_disc_overlap(points, radius)
    assert overlap.coverage == pytest.approx(point_count * disc_area / cluster_areas.sum(), rel=3e-3)
    assert overlap.density == pytest.approx(expected_density, abs=3e-3 / max(1, disc_count - 1))
    assert -1e-9 <= overlap.density <= 1
    assert compute_disc_overlap(points[::-1, ::-1] + 1000, radius) == pytest.approx(overlap, abs=1e-8)


def test_section_features_match_known_histograms():
    sparse_section = {"z": 0, "y": [0, 4, 8, 12], "x": 0, "area_px": [1, 1, 10, 99], "contrast": [0, 18, 19, 400]}
    dense_section = {"z": 2, "y": 4 * np.arange(50), "x": 0, "area_px": 3, "contrast": 100}
    spots = pd.concat([pd.DataFrame(sparse_section), pd.DataFrame(dense_section)]).assign(frame=0)
    table, radius = compute_section_features([split_sections(spots, (1, 3, 200, 200))], downsampling_factor=1)
    assert radius == 2
    assert table.loc[0, CONTRAST_FEATURES].tolist() == [0.5, 0.25, *[0] * 11, 0.25]
    assert table.loc[0, SIZE_FEATURES].tolist() == [0.5, *[0] * 8, 0.5]
    assert table["spot_count"].tolist() == [4, 0, 50]
    assert table["density"].tolist() == pytest.approx([np.nan, np.nan, 0], nan_ok=True, abs=1e-9)
    assert table["note"].tolist() == ["density and coverage need 50 spots", "no spots", ""]
