"""The report of `fit`: p-values, time ratios, AIC, figures and the notebook view."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import CONFIGS, draw_sample, fit_sample

import censorsim
from censorsim.analysis.figures import SURVIVAL_FUNCTIONS, draw_survival_curve
from censorsim.analysis.survival_curves import estimate_plotted_curve
from censorsim.components.corrections import CORRECTIONS
from censorsim.data.response import Response

COLON = pd.read_csv(CONFIGS / "colon.csv")


def test_fit_weibull_p_values_scale_and_aic_match_survreg():
    """f <- survreg(Surv(time, status) ~ sex + age + node4, colon); summary(f); AIC(f)"""
    weibull = {"use": "weibull", "se": "information"}
    options = {"linear": "sex,age,node4", "log": True, "estimators": [weibull]}
    result = censorsim.fit(COLON, "time", "status", **options)
    np.testing.assert_allclose(result.p[1:], [0.634706877411, 0.130170342681, 3.13994615e-23], 1e-5)
    np.testing.assert_allclose(result.time_ratio, np.exp(result.estimate))
    scores = result.fits.loc[0, ["scale", "loglik", "aic"]].astype(float)
    np.testing.assert_allclose(scores, [0.956858452763, -4083.01332486, 8176.02664972], 1e-8)


def test_draw_survival_curve_colon_matches_survfit():
    """summary(survfit(Surv(time, status) ~ 1, colon, conf.type = "log-log"), times = 1000)"""
    axes = Figure().subplots()
    draw_survival_curve(axes, estimate_plotted_curve(Response([COLON.time], [COLON.status])))
    x, y = axes.lines[0].get_data()
    assert y[x <= 1000][-1] == pytest.approx(0.690832743361)
    band = axes.collections[0].get_paths()[0]
    inside = [band.contains_point((1000, y)) for y in (0.6599, 0.6601, 0.7194, 0.7196)]
    assert inside == [False, True, True, False]


@pytest.mark.parametrize("use", ["tobit", "weibull", "loglogistic"])
def test_survival_functions_fitted_scale_reproduce_log_likelihood(use):
    data = draw_sample(smooth=False)
    fit = fit_sample(data, use=use)
    survival = SURVIVAL_FUNCTIONS[CORRECTIONS[use].error_distribution]
    scale = fit.extras["scale"][0]
    u = (data.z - fit.fitted) / scale
    density = (survival(u - 1e-5) - survival(u + 1e-5)) / 2e-5 / scale
    loglik = np.log(np.where(data.event, density, survival(u))).sum()
    assert loglik == pytest.approx(fit.extras["loglik"][0])


def test_repr_html_modified_frame_shows_current_data():
    result = censorsim.fit(COLON, "time", "status", linear="age")
    assert "929 rows used" in result._repr_html_()
    result["extra"] = "added"
    assert "added" in result._repr_html_()
    assert "added" in result.head(1)._repr_html_() and "added" in repr(result.copy())
