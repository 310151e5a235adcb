"""User code in R, with a real Rscript."""

import os
import re
import subprocess

import numpy as np
import pytest
from support import (
    CONFIGS,
    SMOOTH,
    assert_same_fits,
    load_failures,
    require_programs,
    run_cli,
    run_cli_process,
    run_study,
    write_study,
)

import censorsim
from censorsim import CensorsimError, InputError
from censorsim.execution.backends import pool

R_PLUGIN_ENTRY = {"name": "mine", "use": "mine.R:fit"}
OLS = "list(coef = coef(lm(z ~ x1 + x2, data)))"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    require_programs("Rscript")
    monkeypatch.chdir(tmp_path)


def write_r_plugin(directory, body, preamble=""):
    (directory / "mine.R").write_text(f"{preamble}\nfit <- function(data, ...) {{\n{body}\n}}\n")


def compute_mean_estimates(directory, **keys):
    """Run the plug-in, and return the mean estimate of each term."""
    summary = run_study(directory, **({"estimators": [R_PLUGIN_ENTRY], "replicates": 3} | keys))
    return summary.query("estimator == 'mine' and measure == 'mean'").value.tolist()


def test_r_plugin_survreg_matches_tobit(tmp_path):
    write_r_plugin(
        tmp_path,
        'm <- survreg(Surv(z, event) ~ x1 + x2 + t, data, dist = "gaussian")\n'
        "list(coef = coef(m)[1:3], predict = function(new) predict(m, new), converged = TRUE,\n"
        "  lower = confint(m)[1:3, 1], upper = confint(m)[1:3, 2], values = list(s = m$scale))",
        "library(survival)",
    )
    run_study(tmp_path, estimators=["tobit", R_PLUGIN_ENTRY], replicates=5, test_rows=9, **SMOOTH)
    fits = censorsim.load("out").query("term != 't'").set_index("estimator")
    columns = ["estimate", "true_mse", "test_mse"]
    np.testing.assert_allclose(fits.loc["mine", columns], fits.loc["tobit", columns], rtol=1e-4)
    assert fits.loc["mine"].eval("lower < estimate < upper and s > 0 and converged == 1").all()


def test_r_plugin_options_keep_types_and_text(tmp_path):
    text = 'é "q" \\ \'); stop() #'
    (tmp_path / "text").write_text(text + "\n")
    options = {"a": 2, "b": [1, 2.5], "c": True, "d": text, "e": {"f": [1, "x"]}, "g": None}
    write_r_plugin(
        tmp_path,
        'text <- readLines("text", encoding = "UTF-8")\n'
        "expected <- list(a = 2, b = c(1, 2.5), c = TRUE, d = text,"
        'e = list(f = list(1, "x")), g = NULL)\nstopifnot(identical(list(...), expected),'
        'identical(names(data), c("x1", "x2", "z", "event")), is.logical(data$event))\n'
        'list(coef = c(x2 = attr(data, "confidence"), "(Intercept)" = nchar("é")),'
        "se = c(x2 = NA))",
    )
    assert compute_mean_estimates(
        tmp_path, estimators=[R_PLUGIN_ENTRY | {"options": options}], confidence=0.75
    ) == [1, 0.75]


def test_r_plugin_draws_do_not_depend_on_scheduling(tmp_path, monkeypatch):
    write_r_plugin(
        tmp_path, "stopifnot(runif(1) > 0.1)\nlist(coef = rnorm(3) + mean(sample(data$z, 5)))"
    )
    bootstrapped = R_PLUGIN_ENTRY | {
        "name": "boot",
        "se": "bootstrap",
        "resamples": 6,
        "replicates": 4,
    }
    study = write_study(
        tmp_path, estimators=[R_PLUGIN_ENTRY, bootstrapped], n=[20, 3000], replicates=25
    )
    censorsim.run(study, "serial", jobs=1)
    monkeypatch.setattr(pool, "WORKER_START_SECONDS", 1e-3)
    censorsim.run(study, "parallel", jobs=2)
    censorsim.run(study, "parts", jobs=1, replicates=3)
    run_cli("run", study, "--out", "parts", "--shard", "2/3", "--jobs", 1)
    censorsim.run(study, "parts", jobs=1)
    assert_same_fits("serial", "parallel")
    assert_same_fits("serial", "parts")
    fits = censorsim.load("serial").dropna(subset="estimate")
    assert {"mine", "boot"} <= set(fits.estimator)
    assert fits.query("estimator == 'mine'").estimate.is_unique
    assert fits.query("estimator == 'boot'").se.gt(0).all()


def test_r_plugin_fault_fails_only_its_replicate(tmp_path):
    faults = [
        ('stop("invalid input")', "Error: invalid input"),
        ("return(list(coef = c(x3 = 1)))", "unknown term 'x3'"),
        ("return(list(coef = c(1, NA, 2)))", "coef is not finite"),
        ('return(list(coef = "a"))', "coef must be numbers"),
        ("return(1:3)", "not a list"),
        ("f <- function() f(); f()", "nested too deeply|stack usage"),
        ("quit(status = 7)", "exit status 7"),
        ("tools::pskill(Sys.getpid(), 6)", "crashed its worker process: Abort"),
        ("repeat {}", "timeout"),
    ]

    def run_plugin(statements):
        write_r_plugin(tmp_path, f"id <- sample.int(1e9, 1)\n{statements}list(coef = rep(id, 3))")
        run_study(tmp_path, estimators=[R_PLUGIN_ENTRY | {"timeout": 2}], replicates=20)
        return censorsim.load("out").query("term == 'x1'").set_index("replicate")

    # A run without faults gives each replicate's draw, by which the plug-in can identify it.
    draws = run_plugin("").estimate
    faults = {2 * number: fault for number, fault in enumerate(faults, 1)}
    fits = run_plugin(
        "".join(
            f"if (id == {draws[replicate]}) {{ {statement} }}\n"
            for replicate, (statement, _) in faults.items()
        )
    )
    assert fits.failure.dropna().index.tolist() == list(faults)
    for replicate, (_, reason) in faults.items():
        assert re.search(reason, fits.failure[replicate])
    assert fits.estimate.dropna().equals(draws.drop(faults))


def test_r_plugin_warning_is_stored_and_replay_shows_traceback(tmp_path):
    check = "check <- function(z) {\n  if (z > 3) log('a')\n}"
    write_r_plugin(tmp_path, f"if (data$z[1] < 0) warning('low')\ncheck(data$z[1])\n{OLS}", check)
    run_study(tmp_path, estimators=[R_PLUGIN_ENTRY], replicates=12)
    assert set(censorsim.load("out").warning.dropna()) == {"Warning: low"}
    text = run_cli_process("replay", "out", "--replicate", load_failures(tmp_path).index[0]).stdout
    assert "check(data$z[1]) at mine.R#6" in text and "mine.R#2" in text and "recurs" in text


def test_r_plugin_edited_file_or_package_refits(tmp_path, monkeypatch, capsys):
    (library := tmp_path / "library").mkdir()
    (tmp_path / "mypackage/R").mkdir(parents=True)
    (tmp_path / "mypackage/NAMESPACE").write_text("export(k)")
    monkeypatch.setenv("R_LIBS", str(library))

    def install_package(version):
        (tmp_path / "mypackage/DESCRIPTION").write_text(
            f"Package: mypackage\nVersion: {version}.0\n"
        )
        (tmp_path / "mypackage/R/k.R").write_text(f"k <- {version}")
        command = ["R", "CMD", "INSTALL", "--no-test-load", "--no-byte-compile", "mypackage"]
        subprocess.run(command, check=True, capture_output=True)

    edits = {
        "helper.R": lambda k: (tmp_path / "helper.R").write_text(f"a <- {k}"),
        "b.csv": lambda k: (tmp_path / "b.csv").write_text(f"b\n{k}\n"),
        "the R package mypackage": install_package,
    }
    log = 'cat(runif(1), file = "log", append = TRUE)'
    write_r_plugin(
        tmp_path,
        f'{log}\nlist(coef = c(a, read.csv("b.csv")$b, mypackage::k))',
        'source("helper.R")',
    )
    for edit in edits.values():
        edit(1)
    assert compute_mean_estimates(tmp_path) == compute_mean_estimates(tmp_path) == [1, 1, 1]
    assert "Reusing 3 stored" in capsys.readouterr().err
    for edit_count, (name, edit) in enumerate(edits.items(), 1):
        edit(2)
        assert compute_mean_estimates(tmp_path) == [2] * edit_count + [1] * (3 - edit_count)
        assert f"were stored: {name}." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("preamble", "use", "message"),
    [
        ("library(absent)", "fit", r"line \d+: .*no package called .absent"),
        ("x <- (", "fit", "cannot source mine.R"),
        ("", "fti", "Did you mean 'fit'"),
    ],
)
def test_r_plugin_unusable_code_raises_input_error(tmp_path, preamble, use, message):
    write_r_plugin(tmp_path, OLS, preamble)
    with pytest.raises(InputError, match=message):
        compute_mean_estimates(tmp_path, estimators=[f"mine.R:{use}"])


def test_r_plugin_missing_package_or_rscript_stops_run(tmp_path):
    write_r_plugin(tmp_path, "absent::fit(data)")
    with pytest.raises(CensorsimError, match=r"no package called .absent"):
        compute_mean_estimates(tmp_path)
    assert not list(tmp_path.glob("out/fits/*"))
    error = run_cli_process("run", "study.yaml", env=os.environ | {"PATH": ""}, status=2).stderr
    assert "needs Rscript" in error


def test_r_data_function_is_unbiased_and_calibrated(tmp_path):
    (tmp_path / "data.R").write_text(
        "draw <- function(n, slope) {\n  a <- rnorm(n)\n"
        "  list(x = data.frame(a), mean = slope * a, y = slope * a + rnorm(n))\n}"
    )
    design = {"generate": "data.R:draw", "covariates": None, "error": None, "beta": {"a": "slope"}}
    summary = run_study(tmp_path, n=1000, factors={"slope": 2}, estimators="bj", **design)
    estimates = summary.set_index("measure")
    assert abs(estimates.value["bias"]) < 4 * estimates.mcse["bias"] < 0.05
    assert estimates.value["censored"] == pytest.approx(0.3, abs=0.01)


def test_fit_r_plugin_matches_tobit(tmp_path):
    model = 'survival::survreg(survival::Surv(z, event) ~ ., data, dist = "gaussian")'
    write_r_plugin(tmp_path, f"list(coef = coef({model}))")
    columns = {"time": "time", "event": "status", "linear": "age,rx", "log": True}
    estimates = censorsim.fit(
        CONFIGS / "colon.csv", **columns, estimators=["tobit", R_PLUGIN_ENTRY]
    )
    estimates = estimates.pivot(index="term", columns="estimator", values="estimate")
    np.testing.assert_allclose(estimates["mine"], estimates["tobit"], rtol=1e-3)
