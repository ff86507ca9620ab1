import jax
import pytest


@pytest.fixture(scope="module")
def single_device():
    """Train on one device for the rest of the module. Splitting batches over virtual devices is much slower."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(jax, "devices", lambda *_: jax.local_devices()[:1])
        yield
