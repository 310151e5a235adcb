"""Corrections that fit the model once, to a transformed response or with weights."""

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.estimators.clusters import scale_band
from censorsim.estimators.context import Context
from censorsim.estimators.inference import (
    CorrectedResponse,
    compute_clustered_robust_se,
    compute_formula_se,
    compute_robust_se,
)
from censorsim.estimators.kaplan_meier import KaplanMeierCurve, check_follow_up, estimate_curve
from censorsim.kernels import kaplan_meier

SE_FUNCTIONS = {"robust": compute_robust_se, "formula": compute_formula_se}


def fit_corrected(
    estimator: Estimator, data: Sample, context: Context, corrected: CorrectedResponse
) -> Fit:
    """Fit the estimator's model to `corrected`, and add its SEs and follow-up diagnostics."""
    fit = estimator.model.load()(estimator, data, corrected.weights, context)(corrected.response)
    is_clustered = data.response.cluster is not None
    if estimator.se in SE_FUNCTIONS and estimator.list_terms(data.columns, data.smooth_names):
        if is_clustered and estimator.se == "robust":
            fit.se = compute_clustered_robust_se(corrected, fit, data)
        else:
            fit.se = SE_FUNCTIONS[estimator.se](corrected, fit)
    if is_clustered and fit.band:
        weights = 1.0 if corrected.weights is None else corrected.weights
        fit.band = scale_band(fit.band, weights * (corrected.response - fit.fitted), data)
    if (curve := corrected.curve) and curve.times is not None:
        tail_mass, is_too_short = data.get_or_compute(
            ("follow-up", id(curve)), lambda: check_follow_up(data, curve)
        )
        fit.extras |= {"tail_share": tail_mass, "short_follow_up": is_too_short.astype(float)}
    return fit


def get_curve(estimator: Estimator, data: Sample) -> KaplanMeierCurve:
    """Return the sample's Kaplan–Meier curve under the estimator's `order` and `largest`."""
    settings = estimator.correction_settings
    return estimate_curve(data, settings.order, settings.largest)


def fit_koul(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the synthetic response δz/Ĝ(z−) (Koul, Susarla and Van Ryzin 1981; 2017, eq. 5)."""
    curve = get_curve(estimator, data)
    corrected = CorrectedResponse(curve.weights * data.z, None, curve, inherits_tail=True)
    return fit_corrected(estimator, data, context, corrected)


def fit_stute(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit z with Kaplan–Meier weights (2017, eq. 14)."""
    curve = get_curve(estimator, data)
    corrected = CorrectedResponse(data.z, curve.weights, curve, inherits_tail=True)
    return fit_corrected(estimator, data, context, corrected)


def fit_leurgans(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit z + ∫ from −∞ to z of (1/Ĝ(s−) − 1) ds (Leurgans 1987), which allows negative z."""
    curve, response = get_curve(estimator, data), np.empty(data.z.shape)
    kaplan_meier.compute_leurgans_response(*curve.ranking, data.z, response)
    return fit_corrected(estimator, data, context, CorrectedResponse(response, None, curve))


def fit_uncorrected(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit z as if no row were censored."""
    return fit_corrected(estimator, data, context, CorrectedResponse(data.z))


def fit_complete_case(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the uncensored rows only."""
    corrected = CorrectedResponse(data.z, data.event.astype(float))
    return fit_corrected(estimator, data, context, corrected)


def fit_oracle(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the uncensored response y, which only a simulation has."""
    assert data.y is not None
    return fit_corrected(estimator, data, context, CorrectedResponse(data.y))
