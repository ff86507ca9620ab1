"""Train eight ResNet-50 u-nets on many hosts, and distil them into one network that runs on a laptop.

Command:   srun python recipes/large_ensemble.py --distributed --images images --labels labels --out /shared/ensemble
Hardware:  eight GPUs or a TPU slice, on any number of hosts that can all access --out
Run time:  not measured on accelerators; under 3 min on two CPU cores with --quick, which trains two compact networks
Expected:  <out>/ensemble and <out>/student, each with a report and its validation F1.

The same command resumes an interrupted run, on any number of devices.
"""

from dataclasses import replace
from pathlib import Path

import tyro

from cytojax import runtime, workflows
from cytojax.assays import axons


def simulate_example(seed):
    """Return one labelled frame of a random culture, at one of ten evenly spaced times."""
    simulation = axons.simulate(axons.Specimen.random(seed), seed=seed, times=[(seed % 10) / 9])
    return axons.Example(image=simulation.movie[0], labels=simulation.labels[0])


def main(
    out: str = "results/large_ensemble",
    images: Path | None = None,
    labels: Path | None = None,
    quick: bool = False,
    cluster: runtime.Cluster = runtime.Cluster(),
):
    """Train an ensemble of axon segmentation networks, and distil it.

    Args:
        out: The output directory or URI.
        images: The training images. By default, simulated fields are used.
        labels: The directory of their label images.
        quick: Train two compact networks briefly.
    """
    runtime.enable_compilation_cache()
    cluster.join()
    ensemble_uri = f"{out}/ensemble"
    student_uri = f"{out}/student"
    if quick:
        ensemble_settings = axons.TrainSettings(members=2, epochs=1, steps_per_epoch=40, crop_px=64)
        student_settings = axons.TrainSettings(teacher=ensemble_uri, epochs=1, steps_per_epoch=40, crop_px=64)
    else:
        ensemble_settings = axons.TrainSettings(preset="resnet50")
        student_settings = axons.TrainSettings(teacher=ensemble_uri)

    # The student's targets are the ensemble's predictions, so it could also be trained on unlabelled images.
    if images:
        ensemble = workflows.train_axons([images], labels, ensemble_uri, ensemble_settings)
        student = workflows.train_axons([images], None, student_uri, student_settings)
    else:
        examples = [simulate_example(seed) for seed in range(12 if quick else 2000)]
        ensemble = axons.train(examples, ensemble_uri, ensemble_settings)
        student = axons.train([replace(example, labels=None) for example in examples], student_uri, student_settings)
    print("ensemble", *ensemble.summary())
    print("student", *student.summary())


if __name__ == "__main__":
    tyro.cli(main, config=(tyro.conf.OmitArgPrefixes,))
