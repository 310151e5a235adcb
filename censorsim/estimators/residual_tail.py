"""The level of a fit whose residuals' Kaplan–Meier curve stops above zero.

Buckley–James and the rank estimators put the remaining mass at the largest residual, so their
intercept and predictions are too low by that mass × the mean excess beyond that residual. Under
`tail: event` a small shortfall widens the level's SE, and a large one withholds it. Under
`tail: fitted` a large one is estimated from fitted distributions and added.
"""

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.estimators.context import Context
from censorsim.estimators.inference import RARE_EVENT_PROPORTION
from censorsim.estimators.kaplan_meier import compute_tail_mass, compute_weights
from censorsim.estimators.linear import get_unweighted_basis
from censorsim.estimators.residual_curve import impute_residuals
from censorsim.estimators.smoothers.adjustments import WidenedBand
from censorsim.estimators.sums_of_squares import compute_centred_squares
from censorsim.estimators.tail_models import average_tails

# Limits on the tail's mass, in units of 1/√n.
MAX_MASS_WITHOUT_COMPLETION, MAX_MASS_WITH_SE = 2.0, 4.5
# Limits on the mass itself for an SE: in small samples, and where the curve is completed.
MAX_ABSOLUTE_MASS, MAX_COMPLETED_MASS = 0.6, 0.8
# The curve's last steps are large and erratic, so its tail is the extra mass of the last rows.
LAST_ROW_COUNT = 6
# A larger mass is completed in small samples too, if it exceeds that of LAST_ROW_COUNT rows.
MIN_COMPLETED_MASS = 0.1
TYPICAL_MEAN_EXCESS = 0.6  # In SDs. Beyond the top decile it is 0.47 if normal, 0.58 if logistic.
OPEN_TAIL = (
    "no SE for the intercept or the curve, which is too low because follow-up ends before the "
    "residuals' Kaplan–Meier curve does (`tail: fitted` completes that curve)"
)

EXTRAPOLATION = "so the intercept and the predictions extrapolate that curve with fitted tails"
EXTRAPOLATED_TAIL = f"follow-up ends before the residuals' Kaplan–Meier curve does, {EXTRAPOLATION}"
EXTRAPOLATED_LOWER_TAIL = (
    f"left censoring hides the lower tail of the residuals' Kaplan–Meier curve, {EXTRAPOLATION}"
)
MOSTLY_EXTRAPOLATED = "no SE for the intercept or the curve, which is nearly all extrapolation"
HIDDEN_LOWER_TAIL = (
    "no SE for the intercept or the curve, which depends on the lower tail that left censoring "
    "hides (a likelihood such as `tobit` or `weibull` assumes that tail)"
)


def adjust_for_tail(estimator: Estimator, data: Sample, context: Context, fit: Fit) -> Fit:
    """Return the fit with its level completed, or its level's SE widened or withheld."""
    curve, fit.residual_curve = fit.residual_curve, None
    # A regressor fits its own level, which is a term only if the design has an intercept.
    has_implicit_intercept = bool(estimator.target) and not data.has_intercept
    is_linear = "intercept" in estimator.model.terms and not has_implicit_intercept
    has_level = data.has_intercept or not is_linear
    completes = estimator.settings["tail"] == "fitted" and has_level
    if not (completes or fit.se is not None or fit.band):
        return fit
    curve = curve or impute_residuals(data.z - fit.fitted, data.event)
    weights, row_count = compute_weights(curve.ranking), data.z.shape[1]
    mass = np.maximum(*compute_tail_mass(curve.event, curve.ranking, weights, LAST_ROW_COUNT))
    level_error = (
        TYPICAL_MEAN_EXCESS * mass * np.sqrt(compute_centred_squares(curve.residual) / row_count)
    )
    relative_mass = np.where(context.get_failure_mask(), 0.0, mass * np.sqrt(row_count))
    if not has_level:
        # The shortfall enters Buckley–James's slopes as its projection.
        if estimator.correction and fit.se is not None:
            projection = get_unweighted_basis(data).solve(np.ones(data.z.shape))[0]
            fit.se = np.hypot(fit.se, projection * level_error[:, None])
        return fit
    is_withheld = relative_mass > min(MAX_MASS_WITH_SE, MAX_ABSOLUTE_MASS * np.sqrt(row_count))
    small_sample_limit = max(MIN_COMPLETED_MASS, LAST_ROW_COUNT / row_count) * np.sqrt(row_count)
    selected = relative_mass > min(MAX_MASS_WITHOUT_COMPLETION, small_sample_limit)
    if completes and selected.any():
        estimates = average_tails(curve.observed[selected], curve.event[selected])
        shift, (shortfall, sampling_variance, model_variance) = np.zeros(len(mass)), estimates
        shift[selected] = np.nan_to_num(shortfall)
        fit = fit.shift_level(shift[:, None])
        warning = EXTRAPOLATED_LOWER_TAIL if context.is_reflected else EXTRAPOLATED_TAIL
        fit.add_warning(selected, warning)
        if is_linear and fit.coef is not None:
            fit.coef = np.column_stack([fit.coef[:, 0] + shift, fit.coef[:, 1:]])
        in_bootstrap = is_linear and estimator.se == "bootstrap"
        level_error[selected] = np.sqrt(model_variance + (not in_bootstrap) * sampling_variance)
        has_rare_events = data.response.event_counts < RARE_EVENT_PROPORTION * row_count
        is_extreme = (mass > MAX_COMPLETED_MASS) | has_rare_events
        is_withheld = selected & (np.isnan(level_error) | is_extreme)
    reason = MOSTLY_EXTRAPOLATED if completes else OPEN_TAIL
    if context.is_reflected:  # The lower tail of log times is often longer than any fitted here.
        is_withheld, reason = relative_mass > MAX_MASS_WITHOUT_COMPLETION, HIDDEN_LOWER_TAIL
    level_error[is_withheld] = np.nan
    if fit.band:
        fit.band = WidenedBand(fit.band, level_error[:, None])
    if is_linear and fit.se is not None:
        fit.se[:, 0] = np.hypot(fit.se[:, 0], level_error)
    if fit.se is not None:
        fit.add_warning(is_withheld, reason)
    return fit
