"""R scripts as statisticians write them, run by a real Rscript."""

import json
import subprocess
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from support import require_programs, run_cli, run_study

import censorsim
from censorsim import CensorsimError, InputError
from censorsim.plugins.code import Code
from censorsim.plugins.supervisor import Supervisor, TimeLimit

R_PLUGIN_ENTRY = {"name": "mine", "use": "mine.R:fit"}
GENERATED = {"generate": "mine.R:draw", "covariates": None, "error": None, "beta": {"a": 1}}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    require_programs("Rscript")
    monkeypatch.chdir(tmp_path)


def write_script(directory, body, preamble=""):
    """A lone surrogate stands for a byte that is not UTF-8."""
    text = f"{preamble}\nfit <- function(data) {{\n{body}\n}}\n"
    (directory / "mine.R").write_text(text, "utf-8", "surrogateescape")


def request_fits(directory):
    """Fit the plug-in to three data sets in one R process, and return the `PluginResults`."""
    with closing(Supervisor()) as supervisor:
        return supervisor.send_request(
            supervisor.inspect(Code("mine.R:fit", directory)),
            "fit",
            columns=("intercept", "x1", "x2"),
            estimands=(),
            points=[(np.ones((3, 3, 5)), None)],
            z=np.ones((3, 5)),
            event=np.ones((3, 5), bool),
            stream=(1,),
            ids={0: 1, 1: 2, 2: 3},
            options={},
            confidence=0.95,
            auxiliary={},
            times=None,
            observation={},
        )


def load_fits(directory, **keys):
    run_study(directory, **({"estimators": [R_PLUGIN_ENTRY], "replicates": 3} | keys))
    return censorsim.load(directory / "out")


@pytest.mark.parametrize(
    ("preamble", "body"),
    [
        pytest.param("k <- length(commandArgs(TRUE)) + 7", "", id="command_args"),
        pytest.param(
            "stopifnot(!grepl('--file=', commandArgs()))\n"
            "k <- nchar(basename(sys.frame(1)$ofile)) + 1; setwd(tempdir())",
            "",
            id="own_path_and_working_directory",
        ),
        pytest.param("k <- 1\n# caf\udce9\nk <- 7", "", id="latin1_comment"),
        pytest.param("\ufeffk <- nchar('é') + 6\r", "", id="byte_order_mark"),
        pytest.param(
            "k <- 7\nfor (name in c('diff', 'lengths', 'unlist', 'set.seed', 'names', 'lsf.str'))"
            "\n  assign(name, function(...) stop('masked'))",
            "",
            id="masked_functions",
        ),
        pytest.param(
            "rm(list = ls(all.names = TRUE)); closeAllConnections(); k <- 7",
            "closeAllConnections(); log_file <<- file('log.txt', 'w')",
            id="closed_connections",
        ),
        pytest.param(
            "options(warn = 2)",
            "k <- tryCatch({ warning('diverged'); 1 }, error = function(error) 7)",
            id="warnings_as_errors",
        ),
    ],
)
def test_r_host_ordinary_script_fits_every_replicate(tmp_path, preamble, body):
    write_script(tmp_path, f"{body}\nlist(coef = c(k, k, k), converged = c(x1 = TRUE))", preamble)
    results = request_fits(tmp_path)
    assert not results.failures and results.per_fit["converged"].tolist() == [1] * 3
    assert results.per_term["coef"].tolist() == [[7] * 3] * 3


def test_r_host_named_container_gives_named_term(tmp_path):
    body = """list(coef = switch(as.character(nrow(data)),
      "20" = Matrix::Matrix(7, 1, 1, sparse = TRUE, dimnames = list("x2", "s0")),
      "30" = data.frame(x2 = 7),
      "40" = tapply(7, "x2", mean)
    ))"""
    write_script(tmp_path, body)
    fits = load_fits(tmp_path, replicates=1, n=[20, 30, 40]).dropna(subset="estimate")
    assert fits[["term", "estimate"]].to_numpy().tolist() == [["x2", 7]] * 3


def test_r_host_data_frame_result_is_labelled_by_row_names(tmp_path):
    write_script(tmp_path, "data.frame(coef = c(x2 = 3, x1 = 2, intercept = 1), se = 6:4)")
    fits = load_fits(tmp_path, replicates=1)
    assert (fits.estimate.tolist(), fits.se.tolist()) == ([1, 2, 3], [4, 5, 6])


def test_r_host_model_object_result_is_rejected(tmp_path):
    write_script(tmp_path, "lm(z ~ x1, data)")
    with pytest.raises(CensorsimError, match="fit returned lm, not a list such as"):
        load_fits(tmp_path)


@pytest.mark.parametrize("language", ["en", "de"])
def test_r_host_io_or_memory_error_is_transient(tmp_path, monkeypatch, language):
    monkeypatch.setenv("LANGUAGE", language)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    body = """
    switch(1 + floor(abs(data$z[1]) * 1e4) %% 6,
      read.csv("absent.csv"),
      numeric(1e14),
      { mem.maxVSize(200); on.exit(mem.maxVSize(Inf)); numeric(1e9) },
      log("text")
    )
    list(coef = 1:3)"""
    write_script(tmp_path, body)
    fits = load_fits(tmp_path, replicates=40)
    reasons = fits.failure.dropna().unique()
    assert len(reasons) == 1 and "mathemati" in reasons[0]  # That of log("text") alone.
    assert fits.replicate.nunique() < 30


def test_r_host_old_version_is_rejected_before_run(tmp_path, monkeypatch):
    (tmp_path / "profile.R").write_text(
        "unlockBinding('getRversion', baseenv())\n"
        "assign('getRversion', function() numeric_version('3.6.3'), baseenv())\n"
    )
    monkeypatch.setenv("R_PROFILE_USER", str(tmp_path / "profile.R"))
    write_script(tmp_path, "list(coef = 1:3)")
    with pytest.raises(InputError, match=r"needs R 4\.0\.0 or later, .* is R 3\.6\.3"):
        load_fits(tmp_path)
    assert not (tmp_path / "out").exists()


def test_r_draw_changing_rng_kind_gives_same_data_in_any_process(tmp_path):
    (tmp_path / "mine.R").write_text(
        'draw <- function(n) {\n  RNGkind("L\'Ecuyer-CMRG", "Box-Muller")\n  a <- rnorm(n)\n'
        "  list(x = data.frame(a), mean = a, y = a + rnorm(n))\n}"
    )
    keys = GENERATED | {"estimators": ["wls"], "n": 1001, "censoring": None}
    run_study(tmp_path, "whole", replicates=6, **keys)
    for replicate_count in (3, 6):
        run_study(tmp_path, "parts", replicates=replicate_count, **keys)
    pd.testing.assert_frame_equal(censorsim.load("whole"), censorsim.load("parts"))


def test_r_host_top_level_rng_kind_is_restored_for_each_fit(tmp_path):
    body = "kind <- RNGkind('Super-Duper')[1]\nlist(coef = rep(kind == 'Wichmann-Hill', 3))"
    write_script(tmp_path, body, "RNGkind('Wichmann-Hill')")
    assert request_fits(tmp_path).per_term["coef"].tolist() == [[1] * 3] * 3


@pytest.fixture(scope="module")
def draw_process(tmp_path_factory):
    """A child process whose R data function evaluates its factor `body`."""
    require_programs("Rscript")
    directory = tmp_path_factory.mktemp("draw")
    (directory / "mine.R").write_text(
        "draw <- function(n, body) {\n  a <- rnorm(n)\n  eval(str2lang(body))\n}"
    )
    with closing(Supervisor()) as supervisor:
        yield supervisor.acquire_process(Code("mine.R:draw", directory))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("list(x = data.frame(a), y = a)", r"lacks 'mean'.* list\(x = data\.frame"),
        ("a", r"must return list\(x = data\.frame"),
        ("list(x = a, y = a, mean = a)", "a data frame or named list"),
        ("list(x = data.frame(a), y = a, mean = mean)", "'mean' must be 40 numbers"),
        ("list(x = cbind(a, a), y = a, mean = a)", "'a' is used twice"),
        ("list(x = data.frame(a = factor(a > 0)), y = a, mean = a)", "Code a factor"),
    ],
)
def test_r_draw_invalid_result_is_explained_in_r_terms(draw_process, body, message):
    arguments = {"n": 40, "count": 2, "state": np.random.SFC64(0).state, "factors": {"body": body}}
    with pytest.raises(InputError, match=message):
        draw_process.send_request("draw", arguments, TimeLimit())


def test_r_draw_calling_set_seed_raises_input_error(tmp_path):
    (tmp_path / "mine.R").write_text(
        "draw <- function(n) {\n  a <- rnorm(n)\n  set.seed(1)\n"
        "  list(x = data.frame(a), y = rnorm(n), mean = a)\n}"
    )
    with pytest.raises(InputError, match=r"Remove set\.seed\(\)"):
        run_study(tmp_path, **GENERATED)


def build_colliding_frame():
    names = ["time", "z", "z.1", "event", "t", "age"]
    frame = pd.DataFrame(np.random.default_rng(0).random((40, len(names))), columns=names)
    return frame.assign(status=1)


COLLIDING_COLUMNS = {
    "time": "time",
    "event": "status",
    "linear": ["z", "z.1", "event", "t"],
    "smooth": "age",
}


def test_fit_r_plugin_with_reserved_covariate_names_matches_least_squares(tmp_path):
    write_script(
        tmp_path,
        "model <- lm(z ~ ., data[data$event, names(data) != 'event'])\n"
        "list(coef = head(coef(model), -1), predict = function(new) predict(model, new))",
    )
    frame = build_colliding_frame()
    result = censorsim.fit(frame, **COLLIDING_COLUMNS, estimators=[R_PLUGIN_ENTRY])
    x = np.column_stack([np.ones(40), frame[["z", "z.1", "event", "t", "age"]]])
    expected = np.linalg.lstsq(x, frame.time)[0]
    assert result.term.tolist() == ["intercept", "z", "z.1", "event", "t"]
    np.testing.assert_allclose(result.estimate, expected[:-1])
    np.testing.assert_allclose(result.fitted["mine"], x @ expected)


def test_fit_r_coefficient_of_smooth_variable_is_not_assigned_to_covariate_t(tmp_path):
    write_script(tmp_path, "list(coef = coef(lm(z ~ t, data)))")
    with pytest.raises(CensorsimError, match=r"The covariate t is 't\.1'"):
        censorsim.fit(build_colliding_frame(), **COLLIDING_COLUMNS, estimators=[R_PLUGIN_ENTRY])


def test_provenance_with_r_plugin_names_r_and_package_versions(tmp_path):
    expression = 'cat(format(getRversion()), packageDescription("survival")$Version)'
    r_version, survival_version = subprocess.check_output(
        ["Rscript", "-e", expression], text=True
    ).split()
    write_script(tmp_path, "survival::Surv(data$z)\nlist(coef = c(intercept = 1))")
    for _ in range(2):  # The second run computes nothing, and writes study.json again.
        run_study(tmp_path, estimators=[R_PLUGIN_ENTRY], replicates=2)
        versions = json.loads((tmp_path / "out/study.json").read_text())["provenance"]["versions"]
        assert (versions["R"], versions["R package survival"]) == (r_version, survival_version)
    run_cli("report", "out")
    censorsim.fit(
        build_colliding_frame(), time="time", event="status", estimators=[R_PLUGIN_ENTRY], out="fit"
    )
    for directory in ("out", "fit"):
        page = (tmp_path / directory / "report.html").read_text()
        assert f"<dt>R</dt><dd>{r_version}</dd>" in page
        assert f"<dt>R package survival</dt><dd>{survival_version}</dd>" in page
