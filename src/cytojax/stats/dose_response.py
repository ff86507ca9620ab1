"""Fit the Hill equation to responses in percent."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats
from scipy.special import expit

from cytojax.stats.linear import SIGNIFICANCE_LEVEL

_PARAMETER_COUNT = 4
_START_COUNT = 3
_SLOPE_BOUNDS = (0.1, 20)
_MAX_EC50_INTERVAL_RATIO = 10  # The ratio of the upper to the lower confidence limit.
_MAX_LOG_MARGIN = 30  # This keeps the confidence limits of an unconstrained slope finite.
_RISE_HALF_WIDTH = 0.47  # A dose is on the rise of the curve if it gives 3% to 97% of the full effect.


def evaluate_hill(dose: ArrayLike, bottom: float, top: float, ec50: float, slope: float) -> np.ndarray:
    """Evaluate the four-parameter Hill equation.

    Args:
        dose: Non-negative doses.
        bottom: The response at a dose of 0.
        top: The response at an infinite dose.
        ec50: The dose at which the response is halfway from `bottom` to `top`.
        slope: The Hill coefficient.

    Returns:
        The responses, in the shape of `dose`.
    """
    return bottom + (top - bottom) * expit(slope * np.log(np.maximum(dose, 1e-300) / ec50))


def fit_hill(doses: np.ndarray, responses: np.ndarray) -> dict[str, Any]:
    """Fit the Hill equation by least squares, with Wald intervals on the logarithms of the EC50 and the slope.

    Args:
        doses: The `(replicate_count,)` non-negative doses.
        responses: The `(replicate_count,)` responses, from 0 to 100. Replicates with a non-finite dose or response are
            omitted.

    Returns:
        `bottom`, `top`, `ec50`, `slope`, the 95% confidence limits `ec50_low`, `ec50_high`, `slope_low` and
        `slope_high`, and an empty `note`. If the data do not determine the EC50, only a `note` that gives the reason.
    """
    is_finite = np.isfinite(doses) & np.isfinite(responses)
    doses = doses[is_finite]
    responses = responses[is_finite]
    levels = np.unique(doses)
    error_df = len(doses) - _PARAMETER_COUNT
    if len(levels) < _PARAMETER_COUNT or error_df < 1:
        return {"note": f"a fit needs 4 doses and 5 replicates in all, and there are {len(levels)} and {len(doses)}"}

    log_levels = np.log(levels[levels > 0])
    parameters, covariance, squared_error = _fit_least_squares(doses, responses, log_levels)
    if not _is_better_than_constant(responses, squared_error, error_df):
        return {"note": "the response does not change with the dose"}

    bottom, top, log_ec50, log_slope = parameters
    if not log_levels[0] <= log_ec50 <= log_levels[-1]:
        direction = "higher" if log_ec50 > log_levels[-1] else "lower"
        return {"note": f"the EC50 lies outside the range of the doses; add {direction} doses"}
    _, _, ec50_margin, slope_margin = stats.t.ppf(0.975, error_df) * np.sqrt(np.diag(covariance))
    is_precise = 2 * ec50_margin < np.log(_MAX_EC50_INTERVAL_RATIO)
    effect_fractions = expit(np.exp(log_slope) * (log_levels - log_ec50))
    has_dose_on_rise = (np.abs(effect_fractions - 0.5) < _RISE_HALF_WIDTH).any()
    if not (is_precise and has_dose_on_rise):
        return {"note": "the doses do not constrain the EC50; add doses on the rise and on the plateau"}

    slope_margin = np.minimum(slope_margin, _MAX_LOG_MARGIN)
    return {
        "ec50": np.exp(log_ec50),
        "ec50_low": np.exp(log_ec50 - ec50_margin),
        "ec50_high": np.exp(log_ec50 + ec50_margin),
        "slope": np.exp(log_slope),
        "slope_low": np.exp(log_slope - slope_margin),
        "slope_high": np.exp(log_slope + slope_margin),
        "bottom": bottom,
        "top": top,
        "note": "",
    }


def _evaluate_log_hill(dose: np.ndarray, bottom: float, top: float, log_ec50: float, log_slope: float) -> np.ndarray:
    """Evaluate the Hill equation at `dose`, in the parametrisation of the fit."""
    return evaluate_hill(dose, bottom, top, np.exp(log_ec50), np.exp(log_slope))


def _fit_least_squares(
    doses: np.ndarray, responses: np.ndarray, log_levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the parameters, covariance and squared error of the best fit from starts spread over `log_levels`."""
    initial_bottom = np.clip(responses[doses == doses.min()].mean(), 0.1, 99.9)
    initial_top = np.clip(responses[doses == doses.max()].mean(), 0.1, 99.9)
    bounds = np.transpose([(0, 100), (0, 100), (log_levels[0] - 5, log_levels[-1] + 5), np.log(_SLOPE_BOUNDS)])
    fits = []
    for initial_log_ec50 in np.linspace(log_levels[0], log_levels[-1], _START_COUNT):
        initial_parameters = [initial_bottom, initial_top, initial_log_ec50, 0.5]
        with warnings.catch_warnings(action="ignore", category=optimize.OptimizeWarning):
            parameters, covariance = optimize.curve_fit(
                _evaluate_log_hill, doses, responses, initial_parameters, bounds=bounds, max_nfev=20000
            )
        squared_error = np.sum((_evaluate_log_hill(doses, *parameters) - responses) ** 2)
        fits.append((parameters, covariance, squared_error))
    return min(fits, key=lambda fit: fit[-1])


def _is_better_than_constant(responses: np.ndarray, squared_error: float, error_df: int) -> bool:
    """Return whether a fit with `squared_error` explains `responses` significantly better than their mean (F-test)."""
    model_df = _PARAMETER_COUNT - 1
    explained_sum_of_squares = np.sum((responses - responses.mean()) ** 2) - squared_error
    f_statistic = explained_sum_of_squares / model_df / max(squared_error / error_df, 1e-12)
    return stats.f.sf(f_statistic, model_df, error_df) < SIGNIFICANCE_LEVEL
