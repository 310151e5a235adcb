"""Statistical properties of the estimators and measures. Tolerances come from Monte Carlo SEs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import SMOOTH, build_study_plan, run_study, write_shipped_study, write_study

import censorsim
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.kaplan_meier import estimate_curve
from censorsim.simulation.blocks import draw_block


def select_measure(summary, name, term=""):
    return summary[(summary.measure == name) & (summary.term == term)]


def draw_first_block(directory, **changes):
    return draw_block(build_study_plan(write_study(directory, **changes)).scenarios[0], 0, None)


@pytest.mark.parametrize(
    "error", ["normal(0, 1)", "student_t(2.5)", "cauchy()", "lognormal(0, 1.5)"]
)
@pytest.mark.parametrize(
    "censoring",
    [{}, {"time": "x1 + exponential(3)"}, {"mechanism": "bernoulli"}, {"mechanism": "flag"}],
)
@pytest.mark.slow
def test_censoring_achieved_proportion_matches_level(tmp_path, error, censoring):
    censoring = censoring | {"level": [0.05, 0.25, 0.5, 0.8]}
    naive = [{"use": "wls", "correction": "none"}]
    rows = select_measure(
        run_study(
            tmp_path, error=error, censoring=censoring, n=200, replicates=1000, estimators=naive
        ),
        "censored",
    )
    assert len(rows) == 4
    assert ((rows.value - rows.censoring).abs() < 4 * rows.mcse).all()


@pytest.mark.parametrize("level", [0.1, 0.4])
def test_kaplan_meier_large_sample_recovers_distribution(tmp_path, level):
    block = draw_first_block(
        tmp_path, n=200_000, beta={"intercept": 1, "x1": 2}, censoring={"level": level}
    )
    data = Sample(
        (), block.response.z[:, None], None, Response(block.response.z, block.response.event)
    )
    weights, truth = estimate_curve(data).weights[0] / 200_000, stats.norm(1, np.sqrt(5))
    for probability in (0.1, 0.3, 0.5, 0.7, 0.9):
        below = block.response.z[0] <= truth.ppf(probability)
        assert weights[below].sum() == pytest.approx(probability, abs=0.005)  # About four SEs.
    assert np.mean(block.response.z <= truth.median()) > 0.51  # z itself does not.


def test_default_censoring_time_cauchy_errors_stays_on_data_scale(tmp_path):
    block = draw_first_block(tmp_path, error="cauchy()")
    assert -30 < np.median(block.response.z[~block.response.event]) < 0


def test_censoring_mechanisms_match_their_definitions(tmp_path):
    flag = draw_first_block(tmp_path, censoring={"level": 0.3, "mechanism": "flag"})
    assert np.array_equal(flag.response.z, flag.rows.y)
    bernoulli = draw_first_block(tmp_path, censoring={"level": 0.3, "mechanism": "bernoulli"})
    assert np.array_equal(bernoulli.response.z < bernoulli.rows.y, ~bernoulli.response.event)
    assert (
        abs(np.corrcoef(bernoulli.response.event.ravel(), bernoulli.rows.y.ravel())[0, 1]) < 0.025
    )
    fixed = draw_first_block(tmp_path, censoring={"time": 1.5})
    assert np.array_equal(fixed.response.z, np.minimum(fixed.rows.y, 1.5))
    assert draw_first_block(tmp_path, censoring={"level": 0}).response.event.all()


@pytest.mark.parametrize(
    "error",
    [
        "exponential(2)",
        "gumbel(1, 2)",
        "weibull(0.8)",
        "lognormal(0, 0.5)",
        "gamma(2, 3)",
        "beta(2, 5)",
        "chisquare(3) / 2",
        "poisson(2) + binomial(4, 0.3)",
        "uniform(0, 3)",
        "logistic(2) - laplace(1)",
        "exp(x2) * log(exponential(1))",
        "log(weibull(2)) + log(lognormal(1, 2)) + log(exponential(3))",
        "abs(normal())",
        "where(x1 > 0, exponential(1), 0)",
        "where(bernoulli(0.1), normal(5, 1), normal(0, 1))",
        "normal(x1, 1) / gamma(5, 1)",
    ],
)
@pytest.mark.parametrize("form", ["{}", "centred({})"])
def test_true_mean_uncentred_error_includes_its_mean(tmp_path, error, form):
    rows = draw_first_block(tmp_path, n=200_000, error=form.format(error), censoring=None).rows
    stated = 1 + 2 * rows.variables["x1"] - rows.variables["x2"]
    assert np.allclose(rows.mean, stated) == (form == "centred({})")
    for row_mask in (rows.variables["x1"] > 0, rows.variables["x1"] <= 0):
        noise = (rows.y - rows.mean)[row_mask]
        assert abs(noise.mean()) <= 4 * stats.sem(noise)


def test_test_rows_fixed_t_stay_in_range_and_do_not_change_data(tmp_path):
    design = SMOOTH | {"t": "6 * (i - 0.5) / n", "f": "log(t) + log(6 - t)", "estimators": ["ss"]}
    baseline, with_test_rows = (
        run_study(tmp_path, "a", **design),
        run_study(tmp_path, "b", test_rows=1000, **design),
    )
    assert (
        select_measure(baseline, "true_mse").value.item()
        == select_measure(with_test_rows, "true_mse").value.item()
    )
    assert select_measure(with_test_rows, "test_mse").value.item() > 1


def assert_nominal_coverage(summary):
    rows = select_measure(summary, "coverage", "x1")
    is_small = rows.n == rows.n.min()
    assert (
        len(rows) == len(select_measure(summary, "mean", "x1"))
        and is_small.sum() == (~is_small).sum() > 0
    )
    assert (rows[is_small].value >= 0.89).all(), rows
    assert rows[~is_small].value.between(0.92, 0.97).all(), rows


@pytest.mark.slow
def test_coverage_default_intervals_in_2017_design_is_nominal(tmp_path):
    config = write_shipped_study(
        tmp_path, "linear_censored", n=[50, 250], replicates=8000, estimators=["wls", "sdt", "bj"]
    )
    assert_nominal_coverage(censorsim.run(config, tmp_path / "out", jobs=1))


def test_coverage_published_wls_formula_is_too_low(tmp_path):
    estimators = [{"use": "wls", "se": "formula"}]
    config = write_shipped_study(
        tmp_path, "linear_censored", n=250, censoring={"level": 0.4}, estimators=estimators
    )
    assert (
        select_measure(
            censorsim.run(config, tmp_path / "out", jobs=1), "coverage", "x1"
        ).value.item()
        < 0.83
    )


@pytest.mark.slow
def test_splines_2022_design_cover_and_buckley_james_has_lower_error(tmp_path):
    config = write_shipped_study(
        tmp_path, "plm_censored", replicates=3000, test_rows=None, estimators=["ss", "bj_ss"]
    )
    summary = censorsim.run(config, tmp_path / "out", jobs=1)
    assert_nominal_coverage(summary)
    ratio = select_measure(summary, "true_mse_ratio").query(
        "estimator == 'bj_ss' and censoring == 0.4"
    )
    assert len(ratio) == 2 and (ratio.value < 1 / 7).all()


@pytest.mark.slow
def test_coverage_skewed_errors_and_correlated_covariates_is_nominal(tmp_path):
    design = {
        "n": [60, 300],
        "replicates": 5000,
        "covariates": {
            "x2": "bernoulli(0.4)",
            "x1": "x2 + uniform(-1, 1)",
            "x3": "x1 * 0.5 + logistic(0, 0.5)",
        },
        "beta": {"intercept": -2, "x1": 0.7, "x2": 1, "x3": -0.4},
        "error": "gumbel(0, 0.8)",
        "censoring": {"level": 0.3, "time": "exponential(6)"},
    }
    assert_nominal_coverage(run_study(tmp_path, **design, estimators=["wls", "sdt", "bj"]))


@pytest.mark.slow
def test_bootstrap_se_matches_empirical_se(tmp_path):
    estimators = [{"use": use, "se": "bootstrap", "resamples": 50} for use in ("wls", "ss")]
    summary = run_study(tmp_path, n=150, replicates=400, estimators=estimators, **SMOOTH)
    ratio = (
        select_measure(summary, "model_se", "x1").value.to_numpy()
        / select_measure(summary, "emp_se", "x1").value
    )
    assert ratio.between(0.85, 1.15).tolist() == [True, True]


@pytest.mark.slow
def test_mcse_all_measures_matches_sd_over_repeated_studies(tmp_path):
    """Each value of `copy` is the same study on other data."""
    summary = run_study(
        tmp_path, factors={"copy": list(range(150))}, replicates=400, censoring={"level": 0.4}
    )
    groups = summary.groupby(["estimator", "term", "measure"])
    table = pd.DataFrame(
        {
            "empirical": groups.value.std(),
            "reported": groups.mcse.agg(lambda mcse: np.sqrt(np.mean(mcse**2))),
        }
    )
    ratio = (table.reported / table.empirical)[table.empirical > 0]
    is_proportion = ratio.index.get_level_values("measure").isin(["power", "short_follow_up"])
    is_near_bound = is_proportion & ~groups.value.mean()[ratio.index].between(2 / 400, 1 - 2 / 400)
    assert ratio[is_near_bound].min() > 1  # Near 0 and 1, a proportion's MCSE has a floor.
    ratio = ratio[~is_near_bound]
    assert {"emp_se", "mse", "model_se", "coverage", "true_mse_ratio", "true_mse_median"} <= {
        *ratio["sdt"].index.get_level_values(1)
    }
    assert ratio.between(0.77, 1.3).all(), ratio  # An SD from 150 studies is itself 6% uncertain.


def test_f_mse_without_covariates_favours_spline(tmp_path):
    design = SMOOTH | {"covariates": None, "beta": None, "n": 300}
    summary = run_study(tmp_path, estimators=["bj_ss", "wls"], **design)
    spline, line = select_measure(summary, "f_mse").value
    assert spline < 0.1 < 0.5 < line
