import json
import shutil

import pytest

from cytojax.assays import axons, heart
from cytojax.errors import InputError
from cytojax.runtime.array_store import _build_spec
from cytojax.runtime.checkpoints import SHIPPED_DIRECTORY
from cytojax.runtime.storage import resolve_path


def test_bucket_uri_is_passed_on_unchanged():
    assert str(resolve_path("gs://bucket/run") / "weights") == "gs://bucket/run/weights"
    assert _build_spec("gs://bucket/store", "images/0")["kvstore"] == "gs://bucket/store/images/0/"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "format 2, which needs a newer cytojax"),
        ({"thresholds": {"atrium": "high"}}, r"damaged \(.*thresholds"),
        ({"task": "axons"}, "for axons, not for heart"),
    ],
)
def test_unusable_card_is_refused_with_its_cause(tmp_path, changes, message):
    shutil.copytree(SHIPPED_DIRECTORY / "heart_simulated", tmp_path, dirs_exist_ok=True)
    card_path = tmp_path / "card.json"
    card_path.write_text(json.dumps(json.loads(card_path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        heart.Segmenter.load(tmp_path)


def test_unknown_model_name_lists_the_shipped_models_of_its_task():
    with pytest.raises(InputError, match="Choose axons_simulated, or a directory from `cytojax train axons`"):
        axons.Segmenter.load("axon")
