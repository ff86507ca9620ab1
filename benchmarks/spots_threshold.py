"""Compare the default MSC threshold with the best one for each image, on simulated microscopes.

python benchmarks/spots_threshold.py
"""

import numpy as np
import pandas as pd
from scipy import ndimage
from skimage.filters import threshold_otsu

from cytojax.assays import spots

FIELD_COUNT = 150
PAPER_MSC_THRESHOLD = 23


def simulate_random_field(seed, *, empty=False):
    """Return an image and the `y, x` of its spots, with 2 to 2,000 background photons and an SNR of 4 to 40."""
    rng = np.random.default_rng(seed)

    def sample_log_uniform(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high)))

    background = sample_log_uniform(2, 2000)
    autofluorescence = background * rng.choice([0, 2, 8])
    brightness = sample_log_uniform(4, 40) * np.sqrt(background + autofluorescence + 4)
    specimen = spots.Specimen(
        shape=(1, 384, 384),
        spots=0 if empty else round(sample_log_uniform(15, 400)),
        spot_size_px=rng.uniform(2, 5.5),
        brightness=brightness,
        brightness_spread=rng.uniform(0.1, 0.6),
        background=background,
        glow=autofluorescence,
        fibres=0 if empty else rng.choice([0, 0, brightness / 4]),
        hot_pixels=rng.choice([0, 0, 20]),
    )
    stack, truth = spots.simulate(specimen, seed=seed)
    image = stack[0]
    if not specimen.hot_pixels and rng.random() < 0.3:  # Deconvolution and denoising leave correlated noise.
        image = ndimage.gaussian_filter(image.astype(np.float32), 0.7)
    return image, truth[["y", "x"]]


def score_threshold_methods(seed):
    """Return the F1 of each method of setting the threshold, on the field simulated from `seed`."""
    image, truth = simulate_random_field(seed)

    def compute_f1(msc_threshold):
        detections = spots.detect(image, spots.Settings(msc_threshold=msc_threshold))
        return spots.score_detections(detections[["y", "x"]], truth).f1

    responses = spots.detect(image, spots.Settings(msc_threshold=1e-3))["msc"].to_numpy()
    return {
        "default": compute_f1(None),
        "best for each image": max(map(compute_f1, np.geomspace(2, 150, 30))),
        f"the paper's {PAPER_MSC_THRESHOLD}": compute_f1(PAPER_MSC_THRESHOLD),
        "Otsu on the peaks": compute_f1(threshold_otsu(responses)),
    }


def count_false_positives(seed):
    """Return the number of detections in the field without spots that is simulated from `seed`."""
    image, _ = simulate_random_field(seed, empty=True)
    return len(spots.detect(image))


def main():
    scores = pd.DataFrame(map(score_threshold_methods, range(FIELD_COUNT)))
    print(f"F1 within 3 px on {FIELD_COUNT} simulated fields")
    print(scores.describe(percentiles=[0.1, 0.5]).loc[["mean", "50%", "10%"]].round(3))
    nonzero_counts = [count for count in map(count_false_positives, range(FIELD_COUNT)) if count]
    empty_count = FIELD_COUNT - len(nonzero_counts)
    print(f"Of {FIELD_COUNT} fields without spots, {empty_count} have no detection. The others have {nonzero_counts}.")


if __name__ == "__main__":
    main()
