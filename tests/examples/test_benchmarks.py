"""Every peer in `benchmarks/speed.py` runs, and its result agrees with cytojax's."""

import pytest

from helpers import ROOT, run_python

pytestmark = pytest.mark.full

PEER_COUNT_BY_GROUP = {"spots": 5, "texture": 1, "mixtures": 3, "networks": 8, "training": 2, "pipelines": 3}


@pytest.mark.parametrize(("group", "peer_count"), list(PEER_COUNT_BY_GROUP.items()))
def test_speed_benchmark_agrees_with_every_peer(group, peer_count):
    # The script checks each peer's result before it prints that peer's row, and exits with an error if they differ.
    output = run_python(ROOT / "benchmarks/speed.py", "--quick", "--only", group)

    ratio_rows = [line for line in output.splitlines() if line.endswith("× |")]
    assert len(ratio_rows) == peer_count
