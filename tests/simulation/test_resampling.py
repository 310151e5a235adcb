"""Covariates that are resampled from the rows of a data file."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import stats
from support import (
    assert_same_fits,
    build_study_plan,
    run_cli,
    run_study,
    write_plugin,
    write_study,
)

import censorsim
from censorsim.config.loader import list_resampled_files, read_study
from censorsim.errors import InputError
from censorsim.simulation.blocks import draw_block, draw_test_block

RESAMPLE = {"file": "cohort.csv", "formula": "age + log(bili) + sex"}
TERMS = ["age", "log(bili)", "sex[m]"]
KEYS = {
    "covariates": {"resample": RESAMPLE, "trt": "bernoulli(0.2 + 0.6 * `sex[m]`)"},
    "beta": {"intercept": 1, "log(bili)": 0.5, "sex[m]": -1, "trt": 2},
    "estimators": ["wls"],
}


def write_cohort(directory, seed=0, row_count=50):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(30, 80, row_count).round(6),
            "bili": rng.lognormal(size=row_count).round(6),
            "sex": rng.permutation(np.resize(["f", "m"], row_count)),
            "site": np.resize(["a", "b", "c"], row_count),
        }
    )
    frame.to_csv(directory / "cohort.csv", index=False)
    return frame


def write_resampling_study(directory, options=(), **changes):
    covariates = KEYS["covariates"] | {"resample": RESAMPLE | dict(options)}
    return write_study(directory, **KEYS | {"covariates": covariates} | changes)


@pytest.fixture
def cohort(tmp_path):
    return write_cohort(tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_draws_are_uniform_over_complete_selected_rows(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = write_cohort(tmp_path, seed, rng.integers(30, 90))
    frame.loc[rng.choice(len(frame), 4), "bili"] = np.nan
    frame.to_csv(tmp_path / "cohort.csv", index=False)
    path = write_resampling_study(
        tmp_path, {"where": "site != 'c'"}, seed=seed, test_rows=30, censoring=None
    )
    (scenario,) = read_study(path).scenarios
    rows = frame.dropna().query("site != 'c'").sort_values("age")
    expected = np.column_stack([rows.age, np.log(rows.bili), rows.sex == "m"])
    training, test = (
        draw_block(scenario, 0, None, True).rows,
        draw_test_block(scenario, 0, None, True),
    )
    for drawn in (training, test):
        actual, counts = np.unique(
            np.column_stack([drawn.variables[name].ravel() for name in TERMS]),
            axis=0,
            return_counts=True,
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-12)
        assert stats.chisquare(counts).pvalue > 1e-4
        treated = drawn.variables["trt"][drawn.variables["sex[m]"] == 1]
        assert abs(treated.mean() - 0.8) < 4 * np.sqrt(0.16 / treated.size)


def test_terms_are_named_as_in_fit(tmp_path, cohort):
    formula = "log(bili) * sex + site + poly(age, 2)"
    path = write_resampling_study(tmp_path, {"formula": formula, "baseline": {"site": "b"}})
    data = cohort.assign(time=np.arange(1.0, 51), status=1)
    fitted = censorsim.fit(
        data, time="time", event="status", formula=formula, baseline={"site": "b"}, estimators="wls"
    )
    assert ["intercept", *read_study(path).scenarios[0].design.covariates] == [*fitted.term, "trt"]
    assert list_resampled_files(read_study(path)) == [tmp_path / "cohort.csv"]


def test_estimates_are_unbiased_and_omitting_related_term_removes_truth(tmp_path, cohort):
    short = {"name": "short", "use": "wls", "covariates": ["sex", "age", "trt"]}
    keys = KEYS | {"estimators": ["wls", short], "censoring": None, "replicates": 300}
    summary = run_study(tmp_path, **keys)
    bias = summary.query("measure == 'bias'").dropna(subset="value")
    full = bias.query("estimator != 'short'")
    assert set(full.term) == {"intercept", *TERMS, "trt"}
    assert (full.value.abs() < 4 * full.mcse).all()
    assert "sex[m]" in set(summary.query("estimator == 'short'").term)
    assert not {"age", "sex[m]"} & set(bias.query("estimator == 'short'").term)


def test_hazard_estimand_is_mean_over_file_rows(tmp_path, cohort):
    keys = {"error": None, "hazard": "0.2", "estimators": ["kaplan_meier"], "censoring": None}
    beta, estimands = {"log(bili)": 1, "sex[m]": -1}, {"s": {"survival": 2}}
    path = write_resampling_study(tmp_path, beta=beta, estimands=estimands, **keys)
    (record,) = build_study_plan(path).manifest.scenarios
    expected = np.exp(-0.4 * cohort.bili * np.exp(-1.0 * (cohort.sex == "m"))).mean()
    assert abs(record.get_common_truth()["s"] - expected) < 4 * record.simulated_truths[""].se["s"]


def test_fixed_covariates_are_resampled_once(tmp_path, cohort):
    path = write_resampling_study(tmp_path, fixed_covariates=True, censoring=None)
    age = draw_block(read_study(path).scenarios[0], 0, None, True).rows.variables["age"]
    assert (age == age[0]).all()
    assert len(set(age[0])) > 1
    assert set(age[0]) <= set(cohort.age)


def test_options_select_rows_and_notice_counts_them(tmp_path, cohort):
    cohort.loc[:2, "age"], cohort["site"] = -99, np.resize(["NA", "Zürich"], 50)
    cohort.to_csv(tmp_path / "cohort.csv", index=False, encoding="cp1252")
    options = {"formula": "age + log(bili) + sex + site", "encoding": "cp1252", "missing": -99}
    path = write_resampling_study(tmp_path, options | {"keep_level": {"site": "NA"}})
    result = run_cli("run", path, "--out", tmp_path / "out", "--jobs", 1)
    assert "47 rows used, 3 left out for missing cells (age: 3)" in result.stderr
    assert "site[Zürich]" in set(censorsim.load(tmp_path / "out").term)
    assert "from the 47 complete rows of cohort.csv" in (tmp_path / "out/study.json").read_text()


def test_edited_file_refits_and_moved_study_does_not(tmp_path):
    (first := tmp_path / "first").mkdir()
    cohort = write_cohort(first)
    write_resampling_study(first)
    arguments = "run", "study.yaml", "--out", "out", "--jobs", 1
    run_cli(*arguments, cwd=first)
    moved = shutil.move(first, tmp_path / "moved")
    assert "; 0 to compute" in run_cli(*arguments, cwd=moved).stderr
    assert "recur exactly" in run_cli("replay", "out", "--replicate", 7, cwd=moved).stdout
    cohort.loc[0, "bili"] += 1
    cohort.to_csv(moved / "cohort.csv", index=False)
    status = run_cli("status", "out", cwd=moved)
    assert "since these results were run: cohort.csv" in status.stdout + status.stderr
    notices = run_cli(*arguments, cwd=moved).stderr
    assert "Changed since the fits were stored: cohort.csv" in notices
    assert "30 to compute" in notices
    run_study(moved, "fresh", **KEYS)
    assert_same_fits(moved / "out", moved / "fresh")


@pytest.mark.slow
def test_shards_with_plugin_equal_serial_run(tmp_path, cohort):
    write_plugin(tmp_path, "return {'coef': np.linalg.lstsq(data.x, data.z)[0]}")
    path = write_resampling_study(tmp_path, estimators=["wls", "mine.py:fit"])
    for shard in ("1/2", "2/2"):
        run_cli("run", path, "--out", tmp_path / "out", "--shard", shard, "--jobs", 1)
    assert "; 0 to compute" in run_cli("run", path, "--out", tmp_path / "out", "--jobs", 1).stderr
    censorsim.run(path, tmp_path / "serial", jobs=1)
    assert_same_fits(tmp_path / "out", tmp_path / "serial")
    assert censorsim.load(tmp_path / "out").failure.isna().all()


def test_results_directory_has_no_resampled_value(tmp_path, cohort):
    run_study(tmp_path, **KEYS)
    for path in filter(lambda path: path.is_file(), (tmp_path / "out").rglob("*")):
        is_parquet = path.suffix == ".parquet"
        text = str(pq.read_table(path).to_pydict()) if is_parquet else path.read_text()
        assert not [age for age in cohort.age if str(age) in text], path.name


def test_absent_level_fails_only_that_fit(tmp_path, cohort):
    cohort.assign(sex=["m"] + ["f"] * 49).to_csv(tmp_path / "cohort.csv", index=False)
    run_study(tmp_path, **KEYS | {"censoring": None})
    (scenario,) = read_study(tmp_path / "study.yaml").scenarios
    has_level = draw_block(scenario, 0, None, True).rows.variables["sex[m]"][:30].any(axis=1)
    failures = censorsim.load(tmp_path / "out").query("term == 'trt'").failure
    assert 0 < has_level.sum() < 30
    assert failures.isna().tolist() == has_level.tolist()
    assert failures.dropna().str.contains("collinear").all()


@pytest.mark.parametrize(
    ("entry", "expected"), [("normal(0, 1)", ["resample"]), ({"count": 1}, ["resample1"])]
)
def test_ordinary_covariate_may_be_named_resample(tmp_path, entry, expected):
    study = read_study(write_study(tmp_path, covariates={"resample": entry}, beta={expected[0]: 1}))
    assert study.scenarios[0].design.covariates == expected
    assert list_resampled_files(study) == []


@pytest.mark.parametrize(
    ("options", "changes", "expected"),
    [
        ({"file": "absent.csv"}, {}, "resample.file: there is no file"),
        ({"formula": "agee"}, {}, "no column 'agee'. Did you mean 'age'"),
        ({"formula": "age +"}, {}, "resample.formula: "),
        ({"formula": "1"}, {}, "it has no term"),
        ({"formula": "I(0 * age)"}, {}, "is constant in the rows used"),
        ({"where": "age > 200"}, {}, "resample.where: no row of"),
        ({"baseline": {"sex": "x"}}, {}, "resample.baseline: no row used has sex 'x'"),
        ({"wher": "age > 1"}, {}, "Did you mean 'where'"),
        ({}, {"beta": {"sex[M]": 1}}, "Did you mean 'sex[m]'"),
        ({}, {"beta": {"sex": 1}}, "That column gives sex[m]"),
        ({}, {"error": "normal(0, bili)"}, "as in `log(bili)`"),
        ({}, {"factors": {"age": [1, 2]}}, "or write I(age) to keep both"),
        ({}, {"covariates": {"cohort": RESAMPLE}}, "name this entry `resample`"),
        (
            {"formula": "log(bili) * sex"},
            {"estimands": {"r": {"rmst": 1, "contrast": "sex[m]"}}},
            "cannot be set alone",
        ),
    ],
)
def test_invalid_study_names_cause(tmp_path, cohort, options, changes, expected):
    with pytest.raises(InputError) as error:
        read_study(write_resampling_study(tmp_path, options, **changes))
    assert expected in str(error.value)
