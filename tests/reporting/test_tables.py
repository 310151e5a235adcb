"""Table layouts, labels and the terminal summary."""

import re

import pytest
from support import SMOOTH, run_cli, run_study, write_study

from censorsim import InputError

MEASURES = ["bias", "emp_se", "mean_se", "coverage"]
LAYOUT = {"measures": MEASURES, "terms": "x1", "rows": "estimator", "columns": ["n", "measure"]}


def read_tables(directory):
    return (directory / "out/tables.md").read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": {"emp_sd": "SE"}}, "Did you mean 'emp_se'"),
        ({"labels": {"x1": {"txt": "a"}}}, "Did you mean 'text'"),
        ({"labels": {"x1": {"text": "a", "latex": "$\beta$"}}}, "single quotes"),
        ({"labels": {"x1": "intercept"}}, "both be called 'intercept'"),
        ({"tables": [LAYOUT | {"label": "a}\\input{x"}]}, "only letters, digits"),
        ({"tables": [LAYOUT | {"label": "a"}] * 2}, "two tables have the label"),
        ({"tables": [LAYOUT | {"digits": 40}]}, "12"),
        ({"tables": [LAYOUT | {"mcse": "notes"}]}, "Did you mean 'note'"),
    ],
)
def test_table_or_label_invalid_key_reports_line(tmp_path, keys, message):
    with pytest.raises(InputError, match=rf"(?s):\d+.*{message}|line \d+.*{message}"):
        run_study(tmp_path, **keys)


def test_table_missing_measure_shows_dash_and_footnote(tmp_path):
    run_study(tmp_path, estimators=["bj", "tobit_net", {"use": "wls", "se": "none"}], replicates=3)
    coefficients = read_tables(tmp_path).split("## ")[1]
    assert re.search(r"tobit_net( +\| +–){4}", coefficients)
    assert "tobit_net has no such values; wls has no mean SE or coverage." in coefficients


@pytest.mark.slow
def test_default_tables_many_terms_fit_one_table_and_one_screen(tmp_path):
    design = {"covariates": {"x": {"count": 80}}, "beta": {"x1": 1}, "n": 300, "replicates": 5}
    study = write_study(tmp_path, estimators=["wls", "sdt"], **design)
    stdout = run_cli("run", study, "--out", tmp_path / "out", "--jobs", 1).stdout
    assert stdout.startswith("Coefficients") and len(stdout.splitlines()) <= 60
    assert read_tables(tmp_path).count("## ") <= 5 and "x50" in read_tables(tmp_path)


def test_default_tables_smooth_design_starts_with_true_mse(tmp_path):
    study = write_study(tmp_path, estimators=["ss"], **SMOOTH)
    assert run_cli("run", study, "--out", tmp_path / "out", "--jobs", 1).stdout.startswith(
        "Error against"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["starter", "linear_censored", "plm_censored", "selection"])
def test_terminal_summary_shipped_study_fits_one_screen(tmp_path, name):
    run_cli("init", name, cwd=tmp_path)
    study = tmp_path / f"{name}.yaml"
    study.write_text(study.read_text().replace("use: ffnn,", "use: ffnn, units: 2,"))
    stdout = run_cli("run", study, "--replicates", 3, "--jobs", 1, cwd=tmp_path).stdout
    assert len(stdout.splitlines()) <= 58


def test_bold_requires_paired_significance_and_excludes_oracle(tmp_path):
    oracle, duplicate = ({"name": name, "use": "wls"} for name in ("oracle", "duplicate"))
    tables = [{"measures": "true_mse", "rows": "estimator"}]
    for other_estimators, expected in ((["sdt"], ["wls"]), (["sdt", duplicate], [])):
        run_study(
            tmp_path,
            replicates=300,
            estimators=["wls", oracle | {"correction": "oracle"}, *other_estimators],
            tables=tables,
        )
        assert re.findall(r"\| (\w+) .*\*\*", read_tables(tmp_path)) == expected


def test_table_custom_layout_has_requested_headers_and_aligned_decimals(tmp_path):
    layout = {
        "title": "Mine",
        "measures": "bias",
        "terms": "x1",
        "estimators": "ss",
        "rows": "n",
        "columns": "censoring",
    }
    study = write_study(
        tmp_path,
        n=[30, 60],
        censoring={"level": [0.1, 0.4]},
        estimators=["ss", "wls"],
        tables=[layout],
        **SMOOTH,
    )
    lines = run_cli("run", study, "--out", tmp_path / "out", "--jobs", 1).stdout.splitlines()
    assert lines[0] == "Mine: x1"
    assert re.fullmatch(r"n +estimator +10% \(\d+\.\d%\) +40% \(\d+\.\d%\)", lines[2])
    assert [line.split()[:2] for line in lines[4:6]] == [["30", "ss"], ["60", "ss"]]
    assert (
        len({tuple(m.start() for m in re.finditer(r"(?<=[ -]\d)\.", line)) for line in lines[4:6]})
        == 1
    )
