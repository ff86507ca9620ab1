import os
from pathlib import Path

import hypothesis
import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory, worker_id):
    """Share a temporary compilation cache between the workers, unless `JAX_COMPILATION_CACHE_DIR` names one."""
    run_directory = tmp_path_factory.getbasetemp()
    if worker_id != "master":
        run_directory = run_directory.parent
    cache_directory = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(run_directory / "compiled"))
    jax.config.update("jax_compilation_cache_dir", cache_directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session")
def data():
    """The directory of real images, which is not part of the repository."""
    if not os.environ.get("CYTOJAX_DATA"):
        pytest.skip("needs real images: set CYTOJAX_DATA to their directory")
    return Path(os.environ["CYTOJAX_DATA"]).resolve(strict=True)
