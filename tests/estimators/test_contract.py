"""Properties of every registered component. A new record is tested here automatically."""

import pickle
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import build_context, build_study_plan, draw_sample, get_predicted_values, write_study

from censorsim.components.corrections import CORRECTIONS
from censorsim.components.estimator import Estimator
from censorsim.components.mechanisms import MECHANISMS
from censorsim.components.models import MODELS, STANDALONE
from censorsim.estimators.fitting import estimate
from censorsim.estimators.user_code import attach_code
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.blocks import draw_block

VARIANTS = {name: {"model": name} for name in MODELS} | {
    "spline": {"model": "spline", "smoothing": "auto"},
    "gcv": {"model": "spline", "smoothing": "gcv"},
    "reml": {"model": "spline", "smoothing": "reml"},
    "network": {"model": "network", "units": 2},
    "regressor": {"model": "sklearn.linear_model:LinearRegression"},
}
ESTIMATORS = [
    Estimator.from_keys({"name": f"{correction}-{name}", "correction": correction} | keys)
    for correction in CORRECTIONS
    for name, keys in VARIANTS.items()
] + [
    Estimator.from_keys(name)
    for name, model in STANDALONE.items()
    if model.is_regression and not model.needs_design
]


def with_each_estimator(predicate=lambda estimator: True):
    selected = list(filter(predicate, ESTIMATORS))
    return pytest.mark.parametrize(
        "estimator", selected, ids=[estimator.name for estimator in selected]
    )


@pytest.fixture(scope="module")
def supervisor():
    with closing(Supervisor()) as supervisor:
        yield supervisor


@pytest.fixture(scope="module")
def try_fit(supervisor):
    """Return a function like `estimate`, which also predicts at the training rows."""
    code_by_target = {}  # Each call of `attach_code` starts a process.

    def run(estimator, data, context=None):
        if estimator.target not in code_by_target:
            code_by_target[estimator.target] = attach_code(estimator, Path(), supervisor).code
        estimator = replace(estimator, code=code_by_target[estimator.target])
        return estimate(estimator, data, context or build_context(data, [data.points], supervisor))

    return run


@pytest.fixture
def fit_checked(try_fit):
    """Return a function that fits, and checks for failures and inconsistent predictions."""

    def run(estimator, data):
        result, failures = try_fit(estimator, data)
        assert not failures
        np.testing.assert_allclose(
            get_predicted_values(result.predictions[0]),
            get_predicted_values(result.prediction),
            atol=1e-9,
        )
        return result

    return run


@with_each_estimator()
def test_estimate_batch_equals_single_replicates_exactly(
    estimator, fit_checked, try_fit, supervisor
):
    data = draw_sample(count=6, n=43)
    batch_fit = fit_checked(estimator, data)
    context = build_context(data, supervisor=supervisor)
    for index in range(6):
        single_fit = try_fit(estimator, data.take([index]), context.take([index]))[0]
        np.testing.assert_array_equal(
            get_predicted_values(single_fit.prediction)[0],
            get_predicted_values(batch_fit.prediction)[index],
        )
        for field in ("coef", "se"):
            if getattr(batch_fit, field) is not None:
                np.testing.assert_array_equal(
                    getattr(single_fit, field)[0], getattr(batch_fit, field)[index]
                )


@with_each_estimator(
    lambda estimator: estimator.model.terms or estimator.target
)  # A network's holdout is drawn by row.
def test_estimate_permuted_rows_give_same_fit(estimator, fit_checked):
    data, order = draw_sample(count=3), np.random.default_rng(0).permutation(60)
    before, after = fit_checked(estimator, data), fit_checked(estimator, data.take_rows(order))
    np.testing.assert_allclose(
        get_predicted_values(after.prediction),
        get_predicted_values(before.prediction)[:, order],
        atol=1e-6,
    )
    if before.se is not None:
        np.testing.assert_allclose(after.se, before.se, rtol=1e-5)


@with_each_estimator(
    lambda estimator: (
        estimator.correction and estimator.correction_name not in ("weibull", "loglogistic")
    )
)
def test_estimate_without_censoring_equals_oracle(estimator, fit_checked):
    """Least squares is not the maximum likelihood fit under extreme-value or logistic errors."""
    data = draw_sample(count=2, limit=1000)
    result, oracle_fit = (
        fit_checked(estimator, data),
        fit_checked(estimator.replace_keys(correction="oracle"), data),
    )
    np.testing.assert_allclose(result.fitted, oracle_fit.fitted, atol=1e-10)
    if estimator.model_name == "linear":
        np.testing.assert_allclose(result.se, oracle_fit.se, rtol=1e-6)


@with_each_estimator()
def test_estimate_without_events_fails_only_that_replicate(estimator, fit_checked, try_fit):
    data = draw_sample(count=3)
    data.event[1] = False
    result, failures = try_fit(estimator, data)
    expected = {} if estimator.correction_name in ("none", "oracle") else {2: "no events"}
    assert {replicate_id: failure.reason for replicate_id, failure in failures.items()} == expected
    assert np.array_equal(
        get_predicted_values(result.prediction)[::2],
        get_predicted_values(fit_checked(estimator, draw_sample(count=3)).prediction)[::2],
    )


@with_each_estimator(lambda estimator: estimator.model.terms)
def test_estimate_collinear_columns_fail_with_reason(estimator, try_fit):
    data = draw_sample()
    data.x[:, 2] = 2 * data.x[:, 1] + 1
    assert "collinear" in try_fit(estimator, data)[1][1].reason


@with_each_estimator(lambda estimator: estimator.target)
def test_estimate_least_squares_regressor_matches_linear_model(estimator, fit_checked):
    data = draw_sample(limit=5.0)
    expected = fit_checked(estimator.replace_keys(model="linear"), data).fitted
    np.testing.assert_allclose(fit_checked(estimator, data).fitted, expected, atol=1e-3)


@with_each_estimator(
    lambda estimator: estimator.correction and estimator.name.endswith(("-linear", "spline"))
)
@pytest.mark.parametrize("n", [13, 41, 64, 203])
def test_estimate_row_with_unit_leverage_removes_only_its_term_se(estimator, try_fit, n):
    data, unmodified = draw_sample(count=20, n=n, limit=6.0), draw_sample(count=20, n=n, limit=6.0)
    data.x[1, 2], data.event[1, 0] = np.arange(n) == 0, True
    se, expected = (try_fit(estimator, sample)[0].se for sample in (data, unmodified))
    assert np.flatnonzero(np.isnan(se[1])).tolist() == [
        estimator.list_terms(data.columns, data.smooth_names).index("b")
    ]
    np.testing.assert_array_equal(np.delete(se, 1, axis=0), np.delete(expected, 1, axis=0))


@with_each_estimator(lambda estimator: not estimator.target)
def test_fit_after_pickling_gives_same_predictions(estimator, fit_checked):
    result = fit_checked(estimator, data := draw_sample())
    prediction = pickle.loads(pickle.dumps(result)).predict(data.points)
    np.testing.assert_array_equal(prediction, get_predicted_values(result.predictions[0]))


@with_each_estimator(lambda estimator: estimator.model.terms)
def test_estimate_strided_and_integer_arrays_give_same_fit(estimator, fit_checked):
    data = draw_sample(count=2)
    factor = 1 if estimator.model.needs_log_time else 100  # Times of exp(300) are not realistic.
    data = data.replace_arrays(z=(factor * data.z).round())
    converted = data.replace_arrays(
        x=np.asfortranarray(data.x), z=data.z.astype(np.int32).repeat(2, 1)[:, ::2]
    )
    np.testing.assert_array_equal(
        fit_checked(estimator, converted).coef, fit_checked(estimator, data).coef
    )


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_mechanism_achieves_level_and_preserves_events(tmp_path, mechanism):
    config = write_study(tmp_path, censoring={"level": 0.3, "mechanism": mechanism})
    block = draw_block(build_study_plan(config).scenarios[0], 0, None)
    assert block.response.event.mean() == pytest.approx(0.7, abs=0.011)  # Four SEs.
    z, event, y = block.response.z, block.response.event, block.rows.y
    assert (z <= y).all()
    assert (z == y)[event].all()
