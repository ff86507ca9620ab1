"""Each recipe runs with `--quick`, and recovers the simulated effect or trains a model that has learned."""

import numpy as np
import pandas as pd
import pytest

from cytojax.runtime.checkpoints import read_card

from helpers import ROOT, run_python, run_script_on_hosts

pytestmark = pytest.mark.full


def run_recipe(name, output_directory):
    run_python(ROOT / f"recipes/{name}.py", "--quick", "--out", output_directory)


def export_checkpoint(task, output_directory):
    """Run the checkpoint recipe of `task`, check its card's caveat and best epoch, and return its scores."""
    run_recipe(f"{task}_simulated", output_directory)
    card = read_card(output_directory / "checkpoint", task)
    assert "simulated" in card.caveat
    assert card.members[0]["best_epoch"] > 0
    return card.scores


def test_endolysosomes_recipe_separates_each_mutant_from_wild_type(tmp_path):
    run_recipe("endolysosomes", tmp_path)

    classification = pd.read_csv(tmp_path / "results/classification.csv", index_col="condition")
    assert (classification["auc"] > 0.8).all()
    ranking = pd.read_csv(tmp_path / "results/ranking.csv")
    top_features = ranking.loc[ranking.groupby("condition")["t2"].idxmax()].set_index("condition")["feature"]
    assert top_features["EP+"].startswith("contrast")


def test_oct_recipe_separates_treated_cultures_and_measures_every_box(tmp_path):
    run_recipe("oct_apoptosis", tmp_path)

    assert pd.read_csv(tmp_path / "24_hours/classification.csv")["auc"].item() == 1
    assert len(pd.read_csv(tmp_path / "explants/rois.csv")) == 3 * 2 * 4  # Explants, time points and boxes.


def test_hemin_recipe_recovers_dose_order_and_swelling_before_fragmentation(tmp_path):
    run_recipe("hemin", tmp_path)

    areas = pd.read_csv(tmp_path / "results/areas.csv")
    means = areas.groupby(["condition", "frame"], sort=False)[["degeneration_index", "swelling_px"]].mean()
    assert means["degeneration_index"].xs(areas["frame"].max(), level="frame").is_monotonic_increasing
    top_dose = means.loc["200 µM"]
    first_degenerated_frame = (top_dose["degeneration_index"] > 0.5).idxmax()
    assert top_dose["swelling_px"].idxmax() < first_degenerated_frame


def test_toxicity_recipe_recovers_ec50(tmp_path):
    run_recipe("toxicity", tmp_path)

    assert pd.read_csv(tmp_path / "results/hill.csv")["ec50"].iloc[-1] == pytest.approx(2.5, rel=0.15)


def test_cardiotoxicity_recipe_orders_ejection_fraction_and_rate_by_drug(tmp_path):
    run_recipe("cardiotoxicity", tmp_path)

    hearts = pd.read_csv(tmp_path / "results/hearts.csv")
    for column in ("ejection_fraction", "heart_rate_bpm"):
        means = hearts.groupby("condition")[column].mean()
        assert means["doxorubicin"] < means["vehicle"] < means["isoproterenol"]


def test_own_loop_recipe_halves_every_loss():
    output = run_python(ROOT / "recipes/own_loop.py", "--quick")

    # Each line is "step", the step's index and one loss for each member.
    losses = np.array([line.split()[2:] for line in output.splitlines()], float)
    assert losses.shape[1] == 4
    assert (losses[-1] < losses[0] / 2).all()


def test_large_ensemble_recipe_trains_and_distils_on_two_hosts(tmp_path):
    run_script_on_hosts(ROOT / "recipes/large_ensemble.py", "--quick", "--out", tmp_path)

    assert len(read_card(tmp_path / "ensemble", "axons").members) == 2
    assert len(read_card(tmp_path / "student", "axons").members) == 1


def test_apoptosis_networks_recipe_trains_every_architecture_above_chance(tmp_path):
    run_recipe("apoptosis_networks", tmp_path)

    auc = pd.read_csv(tmp_path / "table.csv", index_col="network")["auc"]
    assert auc["cnn"] > 0.75  # Chance is 0.5. The plain CNN is also the weakest in the full run.
    assert (auc[["cnn3d", "conv_lstm", "transformer"]] > 0.9).all()


def test_axons_checkpoint_recipe_segments_held_out_fields(tmp_path):
    f1 = export_checkpoint("axons", tmp_path)["unseen_simulated_f1"]

    # The foreground is 8% of the test fields, so labelling every pixel as axon would give an F1 of about 0.15.
    assert f1["foreground"] > 0.55
    assert f1["axon"] > 0.5


def test_patterns_checkpoint_recipe_classifies_held_out_movies(tmp_path):
    f1 = export_checkpoint("patterns", tmp_path)["unseen_simulated_f1"]["one_pattern"]

    # With four patterns, no constant prediction has a mean F1 above 0.4.
    assert len(f1) == 4
    assert np.mean(list(f1.values())) > 0.6


def test_apoptosis_checkpoint_recipe_detects_held_out_deaths(tmp_path):
    scores = export_checkpoint("apoptosis", tmp_path)["unseen_simulated"]

    assert scores["found_share"] > 0.8
    assert scores["tra"] > 0.6  # Tracking accuracy also penalises false events.


def test_heart_checkpoint_recipe_segments_held_out_hearts(tmp_path):
    dice = export_checkpoint("heart", tmp_path)["unseen_simulated_dice"]

    # The lumens are 3% of the test frames, so labelling every pixel as lumen would give a Dice of about 0.05.
    assert dice["foreground"] > 0.65
    assert dice["ventricle"] > 0.5
    assert dice["atrium"] > 0.2
