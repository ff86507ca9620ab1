"""`train_model`, on a problem with a known answer: fitting the line y = 3x + 1."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytojax import runtime, train
from cytojax.assays import apoptosis, axons, heart
from cytojax.errors import InputError
from cytojax.runtime.storage import compute_digest
from cytojax.train.problem import Evaluation, ModelSpec, PreparedExample
from cytojax.train.split import assign_folds, is_in_training_data, select_validation_examples


@dataclass(frozen=True)
class Points:
    x: np.ndarray
    name: str = ""
    subject: str = ""


@dataclass(frozen=True)
class LineConfig:
    widths: tuple[int, ...] = (1,)


class Line(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(1, name="line")(x)


class LineModel(runtime.Checkpoint):
    task = "line"

    def describe_scores(self):
        return f"Scored on {self.card.scores['against']}."


@dataclass(frozen=True, kw_only=True)
class LineSettings(train.BaseTrainSettings):
    def get_preset_config(self, example_count):
        return train.TrainConfig(epochs=2, steps_per_epoch=150, batch_size=1, learning_rate=0.3)


class LineProblem:
    title = "Line"
    example_noun = "set"
    score_labels: ClassVar = {}
    model_type = LineModel

    def __init__(self, **settings):
        self.settings = LineSettings(**settings)
        self.parent = LineModel.load(self.settings.model) if self.settings.model else None
        self.held_out = []

    def prepare_example(self, example):
        if not np.isfinite(example.x).all():
            raise InputError("x is not finite")
        return PreparedExample(data=example.x, fingerprint=compute_digest(example.x), has_class=np.ones(1, bool))

    def describe_run(self, examples):
        return {"points": compute_digest([example.data for example in examples])}

    def fit_model(self, split, fit):
        training_x, validation_x = (np.concatenate([example.data for example in part]) for part in split)

        def sample_batch(rng, count):
            x = rng.choice(training_x, count)
            return x, 3 * x + 1

        task = train.Task(Line(), train.Loss.mean(optax.squared_error))
        spec = ModelSpec(config=LineConfig(), preprocessing={}, classes=[], learned_classes=[], thresholds={})
        return fit(task, sample_batch, [(x, 3 * x + 1) for x in validation_x], spec)

    def evaluate_model(self, model, held_out, description):
        self.held_out = held_out
        return Evaluation(scores={"against": description}, sections=[], methods="A line.")


EXAMPLES = [
    Points(np.random.default_rng(index).normal(size=(8, 1)).astype("f4"), f"set{index}", f"mouse{index // 2}")
    for index in range(6)
]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("line")
    train.train_model(LineProblem(members=2), EXAMPLES, directory)
    return directory


def test_train_model_learns_and_writes_a_complete_checkpoint(model_directory):
    model = LineModel.load(model_directory)
    layer = model.weights["params"]["line"]
    np.testing.assert_allclose([layer["kernel"].ravel(), layer["bias"].ravel()], [[3, 3], [1, 1]], atol=0.02)
    assert sorted(path.name for path in model_directory.iterdir()) == [
        "card.json",
        "curves.csv",
        "report.html",
        "weights",
    ]
    assert pd.read_csv(model_directory / "curves.csv")["member"].tolist() == [0, 0, 1, 1]
    assert model.card.build_config(LineConfig) == LineConfig()
    assert model.summary() == ["Scored on 2 sets that selected the best epoch."]
    first, second = (int(name[-1]) for name in model.card.training_data["validation"])
    assert first // 2 == second // 2


def test_finished_run_is_returned_and_another_is_refused(model_directory):
    problem = LineProblem(members=2, members_per_device=1)
    assert train.train_model(problem, EXAMPLES, model_directory).card == LineModel.load(model_directory).card
    assert not problem.held_out
    with pytest.raises(InputError, match="other seed"):
        train.train_model(LineProblem(members=2, seed=1), EXAMPLES, model_directory)
    with pytest.raises(InputError, match="other points"):
        train.train_model(LineProblem(members=2), EXAMPLES[:-1], model_directory)
    with pytest.raises(InputError, match="other files"):
        train.train_model(LineProblem(), EXAMPLES, model_directory / "weights")


def test_cross_validation_scores_each_example_with_a_model_that_never_saw_its_subject(tmp_path):
    problem = LineProblem(folds=3, epochs=1)
    model = train.train_model(problem, EXAMPLES, tmp_path)
    assert model.card.scores["against"] == "6 sets in 3-fold cross-validation"
    assert [example.name for example, _ in problem.held_out] == [example.name for example in EXAMPLES]
    for example, fold_model in problem.held_out:
        assert not is_in_training_data(fold_model.card, fingerprint=example.fingerprint, subject=example.subject)
        assert is_in_training_data(model.card, fingerprint=example.fingerprint)


def test_fine_tuning_inherits_members_and_fingerprints_and_reports_leakage(model_directory, tmp_path):
    renamed = [dataclasses.replace(example, name="", subject="") for example in EXAMPLES[:2]]
    model = train.train_model(LineProblem(model=str(model_directory), epochs=1, steps_per_epoch=1), renamed, tmp_path)
    np.testing.assert_allclose(model.weights["params"]["line"]["kernel"].ravel(), [3, 3], atol=0.03)
    assert model.card.training["learning_rate"] == pytest.approx(0.3 / 4)
    assert is_in_training_data(model.card, fingerprint=compute_digest(EXAMPLES[5].x))
    assert "trained or validated on 1 of these sets" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_leakage_check_uses_pixels_and_subjects_and_names_only_without_fingerprints(model_directory):
    card = LineModel.load(model_directory).card
    assert is_in_training_data(card, fingerprint="new", subject="mouse1")
    assert not is_in_training_data(card, fingerprint="new", name="set0")
    card = dataclasses.replace(card, training_data={"training": ["set0"], "validation": ["mouse2"]})
    assert is_in_training_data(card, fingerprint="new", name="set0")
    assert is_in_training_data(card, fingerprint="new", name="set9", subject="mouse2")
    assert not is_in_training_data(card, fingerprint="new", name="set9")


def test_every_invalid_example_is_named_before_training(tmp_path):
    invalid = np.full((1, 1), np.nan)
    with pytest.raises(InputError) as error:
        train.train_model(LineProblem(), [Points(invalid, "a"), EXAMPLES[0], Points(invalid)], tmp_path)
    assert str(error.value).splitlines() == ["a: x is not finite", "set 2: x is not finite"]
    with pytest.raises(InputError, match="at least two subjects"):
        train.train_model(LineProblem(), [Points(EXAMPLES[0].x, "a"), Points(EXAMPLES[0].x, "copy of a")], tmp_path)


def test_stacked_variables_first_read_under_jit_stay_usable(model_directory):
    model = LineModel.load(model_directory)
    assert jax.jit(lambda x: x * model.stacked_variables["params"]["line"]["bias"].sum())(1.0) == pytest.approx(
        2, abs=0.1
    )
    np.testing.assert_array_equal(
        model.stacked_variables["params"]["line"]["bias"], model.weights["params"]["line"]["bias"]
    )


@pytest.mark.parametrize(
    "settings_type", [axons.TrainSettings, axons.PatternSettings, apoptosis.TrainSettings, heart.TrainSettings]
)
def test_every_network_validates_and_applies_the_shared_settings(settings_type):
    assert settings_type(members=3).build_config().members == 3
    for name, value in {"validation_share": 5, "members": 0, "folds": 1, "epochs": -1, "precision": "half"}.items():
        with pytest.raises(InputError, match=f"{name} must .* not '?{value}"):
            settings_type(**{name: value})


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans(), st.booleans()), min_size=3), st.integers(0, 99))
def test_splits_never_separate_a_group(rows, seed):
    groups = np.array(["a", "b", "c", *(str(row[0]) for row in rows)])
    has_class = np.array([(False, False)] * 3 + [row[1:] for row in rows])
    is_validation = select_validation_examples(groups, has_class, 0.3, seed)
    assert 0 < is_validation.sum() < len(groups)
    assert not set(groups[is_validation]) & set(groups[~is_validation])
    np.testing.assert_array_equal(has_class[~is_validation].any(axis=0), has_class.any(axis=0))
    folds = assign_folds(groups, has_class, 3, seed)
    assert pd.Series(folds).groupby(groups).nunique().max() == 1
