"""The report of a training run: the network's evaluation, the learning curves and the members."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cytojax.report.page import Page, Section, format_count
from cytojax.report.plots import assign_styles, draw_legend, render_plot
from cytojax.runtime.checkpoints import Checkpoint
from cytojax.train.problem import Evaluation, TrainingProblem

_OPTIMISER_NAMES = {"adam": "AdamW", "lamb": "LAMB"}


def build_training_report(
    problem: TrainingProblem[Any, Any, Any], model: Checkpoint, evaluation: Evaluation, curves: pd.DataFrame
) -> Page:
    """Return the page for `model`, from its `evaluation` and its learning `curves` by member and epoch."""
    figures = [
        _plot_curves(curves, "loss", "Loss", "Validation loss (solid) and training loss (dotted).", "training_loss")
    ]
    for column, label in problem.score_labels.items():
        figures.append(_plot_curves(curves, column, label, f"{label} on the validation set."))
    curve_text = "One line for each member."
    if "round" in curves and curves["round"].nunique() > 1:
        curve_text += " Each round has harder examples, so the loss rises at its start."
    sections = [
        *evaluation.sections,
        Section("Curves", curve_text, figures),
        Section("Members", table=pd.DataFrame(model.card.members).rename_axis("member").reset_index()),
    ]
    methods = f"{evaluation.methods} {_describe_hyperparameters(model, problem.example_noun)}"
    return Page(problem.title, model.summary(), sections, methods, evaluation.notes)


def _describe_hyperparameters(model: Checkpoint, example_noun: str) -> str:
    run = model.card.training
    networks = format_count(run["members"], "network")
    examples = format_count(len(model.card.training_data["training"]), example_noun)
    return (
        f"cytojax {'fine-tuned' if run['model'] else 'trained'} {networks} (seed {run['seed']}) on {examples}, for up "
        f"to {format_count(run['epochs'], 'epoch')} of {run['steps_per_epoch']} batches of {run['batch_size']}, with "
        f"{_OPTIMISER_NAMES[run['optimiser']]} at a peak learning rate of {run['learning_rate']:g}. "
        "Each kept the weights of its lowest validation loss."
    )


@render_plot
def _plot_curves(
    axes: Axes, curves: pd.DataFrame, column: str, label: str, caption: str, dotted_column: str | None = None
) -> str:
    """Plot `column` of `curves` against the epoch for each member, and `dotted_column` in the same colour."""
    styles = assign_styles((f"member {member}" for member in curves["member"]), None)
    for member, rows in curves.groupby("member"):
        style = styles[f"member {member}"]
        axes.plot(rows["epoch"], rows[column], markersize=2.5, **style)
        if dotted_column:
            axes.plot(rows["epoch"], rows[dotted_column], ":", color=style["color"])
    axes.set(xlabel="Epoch", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    draw_legend(axes, styles)
    return caption
