import functools

import pytest

from cytojax.assays import apoptosis


@pytest.fixture(scope="session")
def model():
    """The shipped in vitro model."""
    return apoptosis.Detector.load()


@pytest.fixture(scope="session")
def simulate_movie():
    """A cached `apoptosis.simulate(seed)` whose keywords override fields of a small, busy monolayer."""

    @functools.cache
    def simulate_cached(seed=0, **fields):
        return apoptosis.simulate(apoptosis.Specimen(**{"shape": (20, 256, 256), "dying": 0.2} | fields), seed=seed)

    return simulate_cached
