"""The report page of the spot assay."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from cytojax.assays.common.design import StudyDesign
from cytojax.assays.spots import figures
from cytojax.assays.spots.features import FEATURES, MIN_SPOTS_FOR_DENSITY
from cytojax.assays.spots.settings import Settings
from cytojax.assays.spots.summarise import Results
from cytojax.report.overlays import render_circles
from cytojax.report.page import Figure, Page, Section, format_count
from cytojax.report.plots import Styles, assign_styles

_MAX_OVERLAY_COUNT = 60
_MAX_EXPANDED_OVERLAY_COUNT = 4
_MAX_CONDITION_COUNT = 8
_MAX_FISHER_AXIS_COUNT = 4
_CLOSE_UP_SIDE_PX = 160
_CIRCLE_RADIUS_PX = 4
_SIGNIFICANCE_LEVEL = 0.05


class _SectionOverlay(NamedTuple):
    """One section of a sample, with the `(n, 2)` `y, x` of its spots."""

    image: np.ndarray
    points: np.ndarray
    caption: str


def build_page(results: Results, design: StudyDesign, settings: Settings) -> Page:
    """Return the report of `results`, with overlays on pixels that are read again from `design.samples`."""
    counts = results.counts
    styles = assign_styles(counts["condition"], design.control)
    section_samples = counts.loc[counts.index.repeat(counts["sections"])].reset_index(drop=True)
    subject_means = (
        results.features[FEATURES].groupby([section_samples["condition"], section_samples["subject"]]).mean()
    )
    sections = [
        *_build_overlay_sections(results, design, settings, styles),
        Section("Counts and profiles", "", list(_plot_profiles(results, subject_means, settings, styles))),
        *_build_comparison_sections(results, styles),
    ]
    return Page("Spots", list(_describe_findings(results)), sections, _describe_methods(results, settings))


def _describe_findings(results: Results) -> Iterator[str]:
    """Yield the totals of `results`, and a sentence for each reported comparison."""
    yield (
        f"{format_count(len(results.spots), 'spot')} in {format_count(len(results.features), 'section')} "
        f"of {format_count(len(results.counts), 'sample')}."
    )
    if results.classification is None:
        return
    for row in _select_reported_comparisons(results.classification).itertuples():
        if results.ranking is None or np.isnan(row.auc):
            yield f"{row.condition} was not compared with {row.control}: {row.note}."
            continue
        means = results.ranking.set_index(["condition", "feature"]).loc[row.condition, "spot_count"]
        verdict = "differs from" if row.q_value < _SIGNIFICANCE_LEVEL else "is not shown to differ from"
        yield (
            f"{row.condition} {verdict} {row.control}: AUC {row.auc:.2f}, "
            f"balanced accuracy {row.balanced_accuracy:.0%}, p = {row.p_value:.2g}; "
            f"{means.condition_mean:,.0f} spots per section against {means.control_mean:,.0f}."
        )


def _select_reported_comparisons(classification: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `classification` with the lowest p-values, in their original order."""
    return classification.sort_values("p_value", kind="stable").head(_MAX_CONDITION_COUNT).sort_index()


def _build_overlay_sections(
    results: Results, design: StudyDesign, settings: Settings, styles: Styles
) -> Iterator[Section]:
    """Yield a section of close-ups, one for each condition in `styles`, and a section of full images."""
    counts = results.counts
    ranked_groups = [
        counts[counts["condition"] == condition].sort_values("spot_count", kind="stable").index for condition in styles
    ]
    median_indices = [group[len(group) // 2] for group in ranked_groups][:_MAX_CONDITION_COUNT]
    shown_indices = _select_shown_samples(ranked_groups)

    radius = _CIRCLE_RADIUS_PX * settings.shrink
    full_figures = {}
    close_ups = {}
    for index in {*shown_indices, *median_indices}:
        overlay = _read_section_overlay(results, design, index)
        caption = f"{overlay.caption}: {format_count(len(overlay.points), 'spot')}"
        full_figures[index] = render_circles(overlay.image, overlay.points, radius, caption)
        if index in median_indices:
            close_ups[index] = _render_close_up(overlay, radius, round(_CLOSE_UP_SIDE_PX * settings.shrink))

    yield Section(
        "Detections",
        "A close-up of the sample with the median count in each condition. Each image has a separate display range.",
        [close_ups[index] for index in median_indices],
    )
    yield Section(
        f"Full images ({len(shown_indices)} of {len(counts)})",
        "The section with the most spots in each sample, ordered by condition and count.",
        [full_figures[index] for index in shown_indices],
        collapsed=len(shown_indices) > _MAX_EXPANDED_OVERLAY_COUNT,
    )


def _select_shown_samples(ranked_groups: list[pd.Index]) -> list[int]:
    """Return every sample index in `ranked_groups` or, if there are too many, evenly spaced ones from each group."""
    if sum(map(len, ranked_groups)) <= _MAX_OVERLAY_COUNT:
        return [index for group in ranked_groups for index in group]
    quota = max(1, _MAX_OVERLAY_COUNT // len(ranked_groups))
    quantiles = (np.arange(quota) + 0.5) / quota
    indices = [index for group in ranked_groups for index in group[np.unique((quantiles * len(group)).astype(int))]]
    return indices[:_MAX_OVERLAY_COUNT]


def _read_section_overlay(results: Results, design: StudyDesign, sample_index: int) -> _SectionOverlay:
    """Read the section with the most spots in the sample at `sample_index`, or its middle section if it has none."""
    sample = results.counts.loc[sample_index]
    first_row = results.counts["spot_count"].iloc[:sample_index].sum()
    spots = results.spots.iloc[first_row : first_row + sample["spot_count"]]
    volume = design.samples[sample_index].open_volume()
    frame_count, depth = volume.shape[:2]
    frame, z = spots.groupby(["frame", "z"]).size().idxmax() if len(spots) else (0, depth // 2)
    points = spots.loc[(spots["frame"] == frame) & (spots["z"] == z), ["y", "x"]].to_numpy()

    short_path = "/".join(sample["file"].replace("\\", "/").split("/")[-2:])
    caption_parts = [sample["condition"], short_path]
    if sample["scene"]:
        caption_parts.append(f"scene {sample['scene']}")
    if frame_count > 1:
        caption_parts.append(f"frame {frame}")
    if depth > 1:
        caption_parts.append(f"z {z}")
    return _SectionOverlay(np.asarray(volume[frame, z]), points, ", ".join(filter(None, caption_parts)))


def _render_close_up(overlay: _SectionOverlay, radius: float, side: int) -> Figure:
    """Render the square of `side` pixels in which the spots of `overlay` are densest, with circles of `radius`."""
    image, points, caption = overlay
    centre = np.array(image.shape) / 2
    if len(points):
        neighbour_counts = KDTree(points).query_ball_point(points, side / 2, p=np.inf, return_length=True)
        centre = points[np.argmax(neighbour_counts)]
    corner = np.minimum(centre - side / 2, np.array(image.shape) - side).clip(0).astype(int)
    top, left = corner
    crop = image[top : top + side, left : left + side]
    is_inside = ((points >= corner - 0.5) & (points < corner + side - 0.5)).all(axis=1)
    caption = f"{caption}: {crop.shape[0]} × {crop.shape[1]} pixels from y {top}, x {left}"
    return render_circles(crop, points[is_inside] - corner, radius, caption)


def _plot_profiles(
    results: Results, subject_means: pd.DataFrame, settings: Settings, styles: Styles
) -> Iterator[Figure]:
    """Yield the plots of counts and thresholds, and of the features in `subject_means` that have values."""
    yield figures.plot_counts(subject_means, styles)
    for pixel_type, table in results.thresholds.groupby("pixel_type"):
        yield figures.plot_threshold_curves(table, results.chosen["scales"][pixel_type]["msc_threshold"], styles)
    if len(results.spots):
        yield figures.plot_contrast_profile(subject_means, styles)
        yield figures.plot_size_profile(subject_means, settings.shrink, styles)
        yield figures.plot_widths(results.counts, styles)
    if subject_means["density"].count() > 1:
        yield figures.plot_density(subject_means, styles)


def _build_comparison_sections(results: Results, styles: Styles) -> Iterator[Section]:
    """Yield the classification table of `results`, the plots of each comparison, and the Fisher projections."""
    if results.classification is None:
        return
    yield Section(
        "Classification",
        "Scores are for held-out subjects, and 0.5 is chance. The majority rate is the accuracy of always predicting "
        "the larger group. The q-value is the p-value adjusted for the number of conditions; a condition is said to "
        f"differ if it is under {_SIGNIFICANCE_LEVEL}.",
        table=results.classification,
    )
    if results.decisions is None or results.confusion is None or results.ranking is None:
        return
    comparisons = _select_reported_comparisons(results.classification).dropna(subset="auc")
    for condition, control in zip(comparisons["condition"], comparisons["control"], strict=True):
        pair_styles = {name: styles[name] for name in (control, condition)}
        ranking = _select_condition(results.ranking, condition)
        plots = [
            figures.plot_decisions(_select_condition(results.decisions, condition), pair_styles),
            figures.plot_confusion(_select_condition(results.confusion, condition)),
            figures.plot_welch_statistics(ranking, styles[condition]),
            figures.plot_elimination(ranking, styles[condition]),
        ]
        if results.sweep is not None:
            plots.append(figures.plot_sweep(_select_condition(results.sweep, condition)))
        yield Section(f"{condition} against {control}", "", plots)

    axis_conditions = comparisons["condition"].head(_MAX_FISHER_AXIS_COUNT)
    named_styles = {name: style for name, style in styles.items() if name}
    yield Section(
        "Fisher projections",
        "Each axis best separates one condition from the control. Conditions with a similar phenotype lie together.",
        [
            figures.plot_projections(results.projections, conditions, named_styles)
            for conditions in itertools.combinations(axis_conditions, min(2, len(axis_conditions)))
        ],
    )


def _select_condition(table: pd.DataFrame, condition: str) -> pd.DataFrame:
    """Return the rows of `table` for the comparison of `condition`."""
    return table[table["condition"] == condition]


def _describe_methods(results: Results, settings: Settings) -> str:
    """Return a methods paragraph with the values in `settings` and those estimated in `results`."""
    sentences = [
        "Spots were measured with cytojax, after Kumarasamy, Wang, Viswanathan and Kraut, BioData Mining 1:10 (2008), "
        "doi 10.1186/1756-0381-1-10."
    ]
    if settings.shrink > 1:
        sentences.append(
            f"Images were downsampled by a factor of {settings.shrink:.3g}, "
            f"for spots {settings.spot_size_px:g} pixels wide."
        )
    thresholds = "; ".join(
        f"{scale['msc_threshold']:.4g}, with 0–255 covering {scale['intensity_span']:.6g} {pixel_type} grey levels"
        for pixel_type, scale in results.chosen["scales"].items()
    )
    sentences.append(
        "In each section, a spot was a connected region whose correlation with a 7 × 7 Laplacian of Gaussian exceeded "
        f"T1 = {settings.ncc_threshold:g} and whose multi-scale correlation exceeded T2 = {thresholds}."
    )
    if settings.msc_threshold is None:
        sentences.append("T2 was estimated from all samples together, blind to their conditions.")
    radius = results.chosen["density_radius_px"]
    discs = f"discs of radius {radius:.3g} pixels" if radius else "discs"
    sentences.append(
        "Each section was described by 14 contrast bins, 10 size bins, its count, and the density and coverage of "
        f"{discs} around the spots, if it had {MIN_SPOTS_FOR_DENSITY} or more."
    )
    if results.decisions is not None:
        preprocessing = "scaling" if settings.paper_svm else "scaling, the weighting of features by their t-values,"
        sentences.append(
            "Each condition was classified against its batches' controls by an RBF-SVM, in 2× repeated "
            f"cross-validation with up to five folds grouped by subject, with {preprocessing} and the grid search "
            "inside each fold. P-values come from 9,999 permutations of subjects within batches, with an untuned "
            f"least-squares SVM (seed {settings.seed})."
        )
    return " ".join(sentences)
