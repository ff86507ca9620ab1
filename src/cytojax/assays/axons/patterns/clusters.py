"""Embed the pattern network's features in two dimensions and cluster them, as the paper does."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cytojax.assays.axons.labels import AXON, FOREGROUND_CLASSES, PATTERNS

_CLUSTER_COUNT = 7
_MIN_POINT_COUNT = 40
_MAX_POINT_COUNT = 500
_MAX_PERPLEXITY = 30


def cluster_windows(movie_windows: Sequence[Mapping[str, np.ndarray]], seed: int) -> dict[str, pd.DataFrame]:
    """Embed a sample of windows by t-SNE, and cluster them by k-means.

    Args:
        movie_windows: `PatternClassifier.describe` of some windows of each movie.
        seed: Seeds the sample, the embedding and the clustering.

    Returns:
        The tables `embedding` and `clusters` by name, or none if there are too few distinct windows.
    """
    if not movie_windows:
        return {}
    # Twice the maximum is gathered, because duplicates are removed next.
    windows_per_movie = math.ceil(2 * _MAX_POINT_COUNT / len(movie_windows))

    def gather_values(name: str) -> np.ndarray:
        parts = [windows[name][:: max(1, len(windows[name]) // windows_per_movie)] for windows in movie_windows]
        return np.concatenate(parts, dtype=np.float32)

    features = gather_values("features")
    _, distinct_rows = np.unique(features, axis=0, return_index=True)
    rows = np.random.default_rng(seed).permutation(distinct_rows)[:_MAX_POINT_COUNT]
    if len(rows) < _MIN_POINT_COUNT:
        return {}

    from sklearn.cluster import KMeans
    from sklearn.manifold import TSNE

    perplexity = min(_MAX_PERPLEXITY, len(rows) // 4)
    coordinates = TSNE(perplexity=perplexity, max_iter=500, random_state=seed).fit_transform(features[rows])
    assignments = KMeans(_CLUSTER_COUNT, n_init=3, random_state=seed).fit_predict(features[rows])
    probabilities = gather_values("probabilities")[rows]
    embedding = pd.DataFrame(np.hstack([coordinates, probabilities]), columns=["tsne_1", "tsne_2", *PATTERNS])

    class_fractions = gather_values("shares")[rows]
    columns = [f"{name}_percent" for name in FOREGROUND_CLASSES]
    mean_courses = {
        cluster: pd.DataFrame(100 * class_fractions[assignments == cluster].mean(axis=0)[:, AXON:], columns=columns)
        for cluster in np.unique(assignments)
    }
    return {
        "embedding": embedding.assign(cluster=assignments),
        "clusters": pd.concat(mean_courses, names=["cluster", "step"]).reset_index(),
    }
