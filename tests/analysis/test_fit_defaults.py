"""Defaults of `fit`: its estimator, cautions, scores and output directory."""

import json
import shlex

import click
import numpy as np
import pandas as pd
import pytest
from support import CONFIGS, build_context, run_cli

import censorsim
from censorsim import InputError
from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.analysis.cross_validation import cross_validate
from censorsim.analysis.request import parse_estimator
from censorsim.cli import commands
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.metrics.concordance import compute_concordance, compute_gehan_loss

KIDNEY = pd.read_csv(CONFIGS / "kidney.csv")


def fit_colon(**options):
    linear = "rx,sex,age,node4"
    return censorsim.fit(
        CONFIGS / "colon.csv", "time", "status", linear=linear, log=True, **options
    )


def fit_kidney(data=KIDNEY, **options):
    return censorsim.fit(data, "time", "status", **({"linear": "age"} | options))


def test_fit_colon_default_estimator_finds_treatment_benefit(capsys):
    result = fit_colon()
    effect = result.set_index("term").estimate
    assert set(result.estimator) == {"bj"}
    assert effect["rx[Lev+5FU]"] == pytest.approx(0.29, abs=0.01)
    (note,) = result.notes
    assert "extrapolate that curve" in note and capsys.readouterr() == ("", "")


def test_fit_colon_weighted_estimators_get_caution_and_worse_scores():
    result = fit_colon(estimators="bj, wls, sdt, leurgans")
    fits, text = result.fits.set_index("estimator"), repr(result)
    for name in ("wls", "sdt", "leurgans"):
        assert f"of the Kaplan–Meier curve lies past the last event. {name} moves" in text
    assert text.count("Follow-up is short") == 3
    assert fits.cv_rank_loss.idxmin() == "bj"
    assert fits.cv_concordance["bj"] > fits.cv_concordance["wls"]


@pytest.mark.parametrize(("largest", "verb"), [("event", "moves"), ("censored", "cannot place")])
def test_fit_administrative_censoring_reports_tail_mass(capsys, largest, verb):
    cohort = KIDNEY.assign(time=KIDNEY.time.clip(upper=100), status=KIDNEY.time < 100)
    fit_kidney(cohort, estimators="wls", largest=largest, verbose=True)
    proportion = (
        KIDNEY.time >= 100
    ).mean()  # With no earlier censoring, the curve is this proportion.
    expected = f"{proportion:.0%} of the Kaplan–Meier curve lies past the last event. wls {verb}"
    assert expected in " ".join(capsys.readouterr().out.split())


def test_fit_late_event_still_reports_short_follow_up():
    time, status = np.arange(1, 77), (KIDNEY.index < 38) | (KIDNEY.index == 75)
    (note,) = fit_kidney(KIDNEY.assign(time=time, status=status), estimators="wls").notes
    assert "50% of the Kaplan–Meier curve lies past every event but" in note


def test_fit_long_follow_up_has_no_caution():
    assert not fit_kidney(estimators="wls").notes


@pytest.mark.parametrize("n", [1, 2, 3, 7, 60])
@pytest.mark.parametrize("levels", [1, 4, 10**6])
@pytest.mark.parametrize("event_proportion", [0, 0.6, 1])
def test_pair_scores_random_data_equal_brute_force_sums(n, levels, event_proportion):
    rng = np.random.default_rng(n)
    z, predicted = rng.integers(levels, size=(2, n)) / 4
    event, residual = rng.random(n) < event_proportion, z - predicted
    pairs = [(i, j) for i in range(n) for j in range(n) if i != j]
    loss = sum(max(residual[j] - residual[i], 0) for i, j in pairs if event[i])
    assert compute_gehan_loss(z, event, predicted) == pytest.approx((loss, len(pairs)))
    agreements = [
        0.5 if predicted[i] == predicted[j] else float(predicted[i] < predicted[j])
        for i, j in pairs
        if event[i] and (z[i] < z[j] or (z[i] == z[j] and not event[j]))
    ]
    assert compute_concordance(z, event, predicted) == (sum(agreements), len(agreements))


def draw_short_trial(rng, n=900):
    x = np.array([np.ones(n), rng.random(n) < 0.5, rng.random(n) < 0.27])
    return x, [8, 0.3, -1] @ x + rng.normal(0, 1.4, n), np.log(rng.uniform(1800, 3300, n))


def draw_fixed_limit(rng, n=300):
    """Half of the rows are censored, all at the same value."""
    x = np.array([np.ones(n), rng.normal(size=n), rng.random(n) < 0.5])
    return x, [1, 1, -0.5] @ x + rng.normal(size=n), 0.75


@pytest.mark.parametrize("design", [draw_short_trial, draw_fixed_limit])
@pytest.mark.slow
def test_rank_loss_limited_follow_up_prefers_buckley_james(design):
    rng, losses = np.random.default_rng(0), {"bj": [], "wls": [], "none": []}
    estimators = {name: parse_estimator(name, False, False) for name in losses}
    for _ in range(100):
        x, y, limit = design(rng)
        arrays = x[None], None, Response(np.minimum(y, limit)[None], (y <= limit)[None])
        data = Sample(("intercept", "a", "b"), *arrays)
        context = build_context(data)
        for name, estimator_losses in losses.items():
            with ONE_BLAS_THREAD:
                scores, _ = cross_validate(estimators[name], data, context, lambda: None)
            estimator_losses.append(scores["cv_rank_loss"])
    win_rates = {rival: np.less(losses["bj"], losses[rival]).mean() for rival in ("wls", "none")}
    assert min(win_rates.values()) >= 0.95, win_rates


@pytest.mark.usefixtures("skip_figures")
def test_fit_command_repeated_options_accumulate_and_record_reproduces(tmp_path):
    data = KIDNEY.assign(status=KIDNEY.status * (1 + KIDNEY.index % 2))
    data.to_csv(tmp_path / "my data.csv")
    options = "--time time --event status --event-value 1 --event-value 2"
    arguments_text = f"{options} --linear age --linear sex,frail --log"
    run_cli("fit", "./my data.csv", *arguments_text.split(), "--out", "a", cwd=tmp_path)
    expected = fit_kidney(linear="age,sex,frail", log=True).estimate
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a/coefficients.csv").estimate, expected)
    list_result = fit_kidney(data, linear="age,sex,frail", log=True, event_value=[1, 2])
    assert list_result.estimate.equals(expected)
    record = json.loads((tmp_path / "a/outputs.json").read_text())
    assert record["made_by"]["command"] == (
        f"censorsim fit './my data.csv' {options} --linear age,sex,frail --log "
        "--estimators bj --largest event"
    )
    run_cli(*shlex.split(record["made_by"]["command"])[1:], "--out", "b", cwd=tmp_path)
    assert json.loads((tmp_path / "b/outputs.json").read_text()) == record


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (name, option)
        for name, command in commands.commands.items()
        for option in command.params
        if option.opts[0].startswith("--") and not option.multiple
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_cli_repeated_single_valued_option_raises(command, option):
    arguments = option.opts if option.is_flag else [*option.opts, "1"]
    with pytest.raises(click.UsageError, match=f"{option.opts[0]} is given more than once"):
        commands.commands[command].make_context(command, [*arguments, *arguments])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fitted.csv", "is an input of this command"),
        ("fits.csv", "was not written by censorsim"),
        ("figures/fitted.pdf", "was not written by censorsim"),
        ("study.json", "holds a study"),
    ],
)
def test_fit_existing_user_file_raises_before_fitting(tmp_path, capsys, name, message):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(KIDNEY.to_csv())
    with pytest.raises(InputError, match=message):
        fit_kidney(path if name == "fitted.csv" else KIDNEY, out=tmp_path, verbose=True)
    assert path.read_text() == KIDNEY.to_csv()
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
    assert "rows used" not in capsys.readouterr().out  # The error precedes the fit.


@pytest.mark.slow
def test_fit_same_directory_replaces_previous_outputs(tmp_path, capsys, request):
    def read_origin():
        return json.loads((tmp_path / "outputs.json").read_text())["made_by"]

    fit_kidney(smooth="frail", log=True, out=tmp_path)
    first = read_origin()
    assert (tmp_path / "figures/smooth.pdf").exists()
    fit_kidney(out=tmp_path, verbose=True)
    assert f"which came from: {first['command']}" in capsys.readouterr().err
    assert not list(tmp_path.glob("figures/smooth.*"))
    second = read_origin()
    request.getfixturevalue("skip_figures")
    fit_kidney(KIDNEY[1:], out=tmp_path)
    assert read_origin()["data"] != second["data"]


def test_fit_colon_weighted_estimator_has_no_standard_errors():
    options = {"linear": "rx,sex,age,node4", "log": True, "estimators": "bj, wls"}
    result = censorsim.fit(CONFIGS / "colon.csv", "time", "status", **options)
    assert result.groupby("estimator").se.count().to_dict() == {"bj": 6, "wls": 0}
