"""Tissue and coverslip detection, against simulated ground truth and a real retina."""

import numpy as np
import pytest

from cytojax.assays import texture
from cytojax.assays.texture.preprocessing import detect_depth_axis
from cytojax.errors import InputError


@pytest.mark.parametrize("is_linear", [False, True])
@pytest.mark.parametrize("parameters", [{"tilt": 0}, {"tilt": 0.2}, {"shape": (20, 128, 300), "signal_db": 12}])
def test_prepare_locates_coverslip_and_keeps_only_tissue(parameters, is_linear):
    simulation = texture.simulate(texture.Specimen(**parameters), seed=1)
    bscans = 10 ** (simulation.volume / 45) if is_linear else simulation.volume
    assert detect_depth_axis(bscans) == 1

    volume = bscans.swapaxes(0, 1)
    tissue = simulation.tissue.swapaxes(0, 1)
    prepared = texture.prepare(volume)
    assert np.abs(prepared.coverslip - simulation.base).max() < 1
    assert tissue[prepared.roi].mean() > 0.99
    assert prepared.roi[tissue].mean() > 0.45
    levelled_volume, levelled_roi = prepared.levelled(volume)
    np.testing.assert_array_equal(np.sort(levelled_volume[levelled_roi]), np.sort(volume[prepared.roi]))


def test_levelled_flattens_tilted_coverslip():
    coverslip = np.array([[4.0, 5.1, 5.9]])
    heights = np.rint(coverslip) - np.arange(8)[:, None, None]
    volume, roi = texture.Prepared((heights == 1) | (heights == 2), coverslip).levelled(heights)
    np.testing.assert_array_equal(volume, [[[2, 2, 2]], [[1, 1, 1]]])
    assert roi.all()


@pytest.mark.parametrize("seed", range(4))
def test_prepare_detects_no_coverslip_in_explant(seed):
    simulation = texture.simulate(texture.Specimen(coverslip=False), seed=seed)
    prepared = texture.prepare(simulation.volume.swapaxes(0, 1))
    assert prepared.coverslip is None
    assert np.mean(prepared.roi == simulation.tissue.swapaxes(0, 1)) > 0.95


def test_prepare_detects_no_coverslip_in_real_retina(data):
    bscans = np.load(data / "texture/speckle/eye01.npz")["bscans"]
    prepared = texture.prepare(bscans.swapaxes(0, 1))
    assert prepared.coverslip is None
    assert 0.1 < prepared.roi.mean() < 0.6


def test_prepare_rejects_pure_noise():
    with pytest.raises(InputError, match="ROI is empty"):
        texture.prepare(np.random.default_rng(0).rayleigh(size=(64, 40, 40)))


def test_simulated_tissue_brightness_is_independent_of_fragmentation():
    def compute_mean_power(fragmentation):
        simulation = texture.simulate(texture.Specimen(fragmentation=fragmentation, coverslip=False, artefacts=False))
        return np.mean(10 ** (simulation.volume[simulation.tissue] / 45))

    assert compute_mean_power(1) == pytest.approx(compute_mean_power(0), rel=0.04)
