"""`fit` and `CensoredRegressor` with several smooth columns."""

import numpy as np
import pandas as pd
import pytest

import censorsim
from censorsim.errors import InputError
from censorsim.sklearn import CensoredRegressor


def draw_frame(row_count=300):
    rng = np.random.default_rng(0)
    x, a, b = rng.normal(size=row_count), *rng.uniform([0, 10], [1, 14], (row_count, 2)).T
    y = 2 + 0.5 * x + np.sin(6 * a) + 0.3 * b + rng.normal(0, 0.3, row_count)
    limit = rng.normal(7, 1.5, row_count)
    columns = {"time": np.exp(np.minimum(y, limit)), "status": y <= limit, "x": x, "a": a, "b": b}
    return pd.DataFrame(columns | {"g": rng.integers(0, 2, row_count)})


FRAME = draw_frame()
FEATURES, TARGET = FRAME[["b", "x", "a"]], FRAME[["status", "time"]]


def fit(data=FRAME, **changes):
    options = {"linear": "x", "smooth": "a,b", "log": True} | changes
    return censorsim.fit(data, "time", "status", **options)


@pytest.mark.parametrize("smooth", ["a, b", ["a", "b"], ("a,b",)])
def test_fit_linear_models_treat_smooth_columns_as_linear(smooth):
    options = {"estimators": "bj, gehan, cox", "predict": FRAME[:5]}
    result, expected = fit(smooth=smooth, **options), fit(linear="x,a,b", smooth=None, **options)
    pd.testing.assert_frame_equal(pd.DataFrame(result), pd.DataFrame(expected))
    pd.testing.assert_frame_equal(result.predictions, expected.predictions)
    pd.testing.assert_frame_equal(result.proportional_hazards, expected.proportional_hazards)
    assert result.curves is None


@pytest.mark.parametrize(
    ("names", "smooth", "terms"),
    [
        ({"a": "dose, mg"}, "dose, mg", ["dose, mg"]),
        ({"a": "dose, mg"}, ["b", "dose, mg"], ["b", "dose, mg"]),
        ({"g": "a,b"}, "a,b", ["a,b"]),
    ],
)
def test_fit_column_name_with_comma_is_not_split(tmp_path, names, smooth, terms):
    FRAME.rename(columns=names).to_csv(path := tmp_path / "data.csv", index=False)
    assert list(fit(path, smooth=smooth, estimators="bj").term[2:]) == terms


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"smooth": "a,A"}, "'A' is given twice"),
        ({"smooth": "a,x"}, "'x' is given twice"),
        ({"linear": (), "formula": "x + log(b)"}, "'b' is given twice"),
        ({"smooth": "a,g"}, "'g' has 2 distinct values"),
        ({"smooth": "g"}, "'g' has 2 distinct values"),
        ({"smooth": "a,c"}, "no column 'c'"),
        ({"data": FRAME.assign(b=2 * FRAME.a)}, "'b' is collinear with 'a'"),
    ],
)
def test_fit_invalid_smooth_column_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        fit(**changes)


def test_fit_missing_smooth_values_leave_out_rows():
    data = FRAME.assign(a=FRAME.a.mask(FRAME.index == 0), b=FRAME.b.mask(FRAME.index == 1))
    result = fit(data, estimators="bj", predict=data[:4])
    assert list(result.estimate) == list(fit(FRAME[2:], estimators="bj").estimate)
    assert list(result.predictions.bj) == pytest.approx(
        [np.nan, np.nan, *result.fitted.bj[:2]], nan_ok=True
    )


def test_fit_regressor_curves_hold_other_columns_at_their_means():
    entry = {"correction": "none", "model": "sklearn.compose:TransformedTargetRegressor"}
    result = fit(estimators=[entry, {"correction": "none", "model": "linear"}])
    slopes = result.set_index("term").estimate
    for name, curve in result.curves.groupby("term"):
        expected = result.fitted.z.mean() + slopes[name] * (curve.value - FRAME[name].mean())
        np.testing.assert_allclose(curve.estimate, expected)
        assert curve.value.iloc[[0, -1]].tolist() == [FRAME[name].min(), FRAME[name].max()]


@pytest.mark.parametrize("model", ["spline", "pspline", "kernel", "local_linear"])
def test_fit_curves_sum_to_predictions_under_weights(model):
    data = FRAME.assign(count=1 + FRAME.index % 3)
    grids = {name: np.linspace(data[name].min(), data[name].max(), 101) for name in "ab"}
    new = pd.DataFrame(grids).assign(x=np.average(data.x, weights=data["count"]))
    entry = {"name": "m", "correction": "knn", "model": model, "smoothing": [0.1, 0.5]}
    result = fit(data, weights="count", estimators=[entry], predict=new)
    level = np.average(result.fitted.m, weights=data["count"])
    curves = result.curves.estimate.to_numpy().reshape(2, 101)
    np.testing.assert_allclose(curves.sum(axis=0) - level, result.predictions.m)
    for name, curve in zip("ab", curves, strict=True):
        at_rows = np.interp(data[name], grids[name], curve)
        assert np.average(at_rows, weights=data["count"]) == pytest.approx(level, abs=1e-3)
    assert result.fits.loc[0, ["smoothing[a]", "smoothing[b]"]].tolist() == pytest.approx(
        [0.1, 0.5]
    )


@pytest.mark.slow
def test_fit_additive_and_hazard_curves_have_their_outputs(tmp_path):
    estimators = "tobit_ss, {use: bj_ss, model: kernel, name: nw}, {use: cox_ss, strata: g}"
    result = fit(estimators=estimators, out=tmp_path)
    curves = pd.read_csv(tmp_path / "curves.csv").set_index(["estimator", "term"]).sort_index()
    assert ((curves.lower < curves.estimate) & (curves.estimate < curves.upper)).all()
    curve, hazard = curves.loc["tobit_ss", "a"], curves.loc["cox_ss", "a"]
    assert np.std(curve.estimate - np.sin(6 * curve.value)) < 3 * curve.se.mean()
    assert np.corrcoef(hazard.estimate, np.sin(6 * hazard.value))[0, 1] < -0.95
    assert np.interp(FRAME.a, hazard.value, hazard.estimate).mean() == pytest.approx(0, abs=1e-3)
    assert result.hazard_ratio.iloc[-1] < 1
    assert result.fits.cv_concordance.min() > 0.8
    assert result.fits.loglik.isna().tolist() == [False, True, True]
    tables = (tmp_path / "tables.md").read_text()
    assert all(text in tables for text in ("Smoothing parameters", "bandwidth", "stratified by g"))
    assert {path.stem for path in tmp_path.glob("figures/smooth*")} == {"smooth", "smooth_hazard"}


@pytest.mark.parametrize(
    "keys", [{"use": "bj_ss", "model": "pspline", "knots": 8}, {"use": "cox_ss"}]
)
def test_regressor_smooth_columns_equal_fit(keys):
    model = CensoredRegressor(smooth=["a", "b"], log=True, **keys).fit(FEATURES, TARGET)
    result = fit(estimators=[keys])
    np.testing.assert_allclose(model.predict(FEATURES), result.fitted.iloc[:, -1], atol=1e-6)
    assert model.details_["smoothing"] == pytest.approx(list(result.fits.filter(like="[").iloc[0]))
    assert np.isnan(model.coef_).tolist() == [True, False, True]


def test_regressor_smooth_column_with_two_values_is_named():
    with pytest.raises(InputError, match="'g' has 2 distinct values"):
        CensoredRegressor(smooth=["a", "g"]).fit(FRAME[["a", "g"]], TARGET)


def test_regressor_linear_model_orders_coefficients_as_the_columns():
    model = CensoredRegressor("bj", smooth=["a", 0], log=True).fit(FEATURES, TARGET)
    expected = CensoredRegressor("bj", log=True).fit(FEATURES, TARGET)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-5)
    np.testing.assert_allclose(model.predict(FEATURES), expected.predict(FEATURES), rtol=1e-5)


def test_regressor_repeated_smooth_column_is_named():
    with pytest.raises(InputError, match="'a' is given twice"):
        CensoredRegressor(smooth=["a", -1]).fit(FEATURES, TARGET)


def test_regressor_neighbours_equals_fit():
    model = CensoredRegressor("bj", correction="knn", neighbours=2, log=True).fit(FEATURES, TARGET)
    entry = {"correction": "knn", "model": "linear", "neighbours": 2}
    expected = fit(linear="b,x,a", smooth=None, estimators=[entry])
    assert list(model.coef_) == pytest.approx(list(expected.estimate[1:]))
