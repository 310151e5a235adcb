"""`fit` on real data: agreement with R, the layout of data files, and input errors."""

import json
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import CONFIGS, DATA, run_cli

import censorsim
from censorsim import InputError

KIDNEY = pd.read_csv(CONFIGS / "kidney.csv")
CSV = KIDNEY.to_csv(index=False)
MODEL = {"time": "time", "event": "status", "linear": "age,frail,disease", "estimators": "wls"}


def fit(data, **changes):
    return censorsim.fit(data, **(MODEL | changes))


def get_estimates(result, name):
    return result[result.estimator == name].set_index("term").estimate.to_dict()


def fit_text(directory, text, **changes):
    (path := directory / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return fit(path, **changes)


@cache
def fit_kidney():
    return fit(KIDNEY)


def assert_matches_kidney(result):
    pd.testing.assert_frame_equal(result, fit_kidney(), check_frame_type=False)


@pytest.mark.parametrize("case", json.loads((DATA / "real_data_expected.json").read_text()))
def test_fit_reference_data_matches_r(case):
    tolerances = {
        "wls": {"rel": 1e-8},
        "sdt": {"rel": 1e-8},
        "ss": {"rel": 1e-3},
        "tobit": {"rel": 1e-5},
        "bj": {"abs": 1e-3},
    }
    names = [name for name in tolerances if name in case]
    entries = [{"use": name, "tail": "event"} if name == "bj" else name for name in names]
    options = {
        key: case.get(key) for key in ("time", "event", "linear", "log", "largest", "smooth")
    }
    result = censorsim.fit(DATA / case["data"], estimators=entries, **options)
    for name in names:
        assert get_estimates(result, name) == pytest.approx(case[name], **tolerances[name])
    first = result.fits.iloc[0]
    assert (first.rows, first.events) == (case["rows"], case["events"])
    if "ss" in case:
        assert first.df == pytest.approx(case["ss_df"], rel=2e-3)
        assert first.fit_mse == pytest.approx(case["ss_fit_mse"], rel=1e-3)


@pytest.mark.parametrize("smooth", [None, "frail"])
def test_fit_rescaled_time_changes_only_intercept(smooth):
    options = {"log": True, "estimators": None, "linear": "age,sex", "smooth": smooth}
    days, years = fit(KIDNEY, **options), fit(KIDNEY.assign(time=KIDNEY.time / 365.25), **options)
    np.testing.assert_allclose(
        days.estimate - years.estimate, (days.term == "intercept") * np.log(365.25), atol=1e-7
    )
    np.testing.assert_allclose(days.se, years.se, rtol=1e-6)
    assert set(days.estimator) == ({"bj_ss"} if smooth else {"bj"})


@pytest.mark.slow
def test_fit_command_valid_input_prints_account_and_writes_files(tmp_path):
    args = "--time time --event status --linear age --smooth t5 --log --estimators".split()  # noqa: SIM905
    text = run_cli(
        "fit",
        CONFIGS / "stanford2.csv",
        *args,
        "ss, leurgans, {use: ffnn, units: 2}, wls",
        "--out",
        tmp_path,
    ).stdout
    assert text.startswith(
        "157 rows used, 27 left out for missing cells (t5: 27).\n"
        "Read as missing in t5: 'NA' (27).\n102 events, 55 censored"
    )
    assert "age runs from 12 to 64." in text and "even change sign" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 100
    coefficients, fits = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("coefficients", "fits")
    )
    assert list(coefficients) == [
        "estimator",
        "term",
        "estimate",
        "se",
        "lower",
        "upper",
        "p",
        "time_ratio",
    ]
    assert coefficients.term.tolist() == ["age", "age", "intercept", "age", "t5"]
    assert (
        fits[["cv_rank_loss", "cv_concordance"]].notna().all(axis=None)
        and fits.architecture[2].startswith("2-")
        and fits.smoothing[0] > 0
    )
    assert pd.read_csv(tmp_path / "fitted.csv").row[:3].tolist() == [1, 2, 4]
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {
        f"{name}.{kind}"
        for name in ("kaplan_meier", "forest", "residuals", "fitted", "smooth")
        for kind in ("pdf", "png")
    }


FILE_CONTENTS = {
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "UTF-16 with tabs": CSV.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": KIDNEY.to_csv(index=False, decimal=","),
    "spaces": CSV.replace(",", " , "),
    "aligned by spaces": KIDNEY.to_string(index=False),
    "blank lines": "\n\n" + CSV.replace("\n", "\n\n,,,,,,\n"),
    "title": "Kidney data: time, in days\nExported for a café,,\n\n" + CSV,
    "separator hint": "sep=;\n" + CSV.replace(",", ";"),
    "footnote": CSV + "\nSource: a hospital\n",
    "upper-case names": CSV.replace("time,status", "TIME,Status"),
    "repeated header": CSV.replace("\n3,22", f"\n{CSV.splitlines()[0]}\n3,22"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "R's row names": KIDNEY.to_csv(sep="\t", index_label=False),
    "true and false": KIDNEY.assign(status=KIDNEY.status.map({1: "TRUE", 0: " false"})).to_csv(),
    "1.0 and 0.0": KIDNEY.astype({"status": float}).to_csv(),
    "bracketed markers": CSV
    + "9,5,1,[Not Applicable],1,GN,2\n9,5,1,3,1,[Not Available],2\n9,5,[Unknown],3,1,GN,2\n",
    "missing cells": CSV + "9,NA,1,3,1,GN,2\n9,5,,3,1,GN,2\n9,5,1,n/a,1,GN,2\n9,5,1,3,1,,2\n",
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_fit_text_layout_variant_matches_data_frame(tmp_path, name):
    assert_matches_kidney(fit_text(tmp_path, FILE_CONTENTS[name]))


def test_fit_workbook_or_parquet_matches_data_frame(tmp_path):
    with pd.ExcelWriter(tmp_path / "d.xlsx") as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="Notes")
        KIDNEY.astype({"status": bool}).to_excel(book, sheet_name="Data", startrow=3, startcol=1)
    KIDNEY.astype({"status": bool, "age": "Int64"}).to_parquet(tmp_path / "d.parquet")
    assert_matches_kidney(fit(tmp_path / "d.xlsx"))
    assert_matches_kidney(fit(tmp_path / "d.parquet"))


def test_fit_workbook_fills_merged_cells_and_rejects_errors(tmp_path):
    path, data = tmp_path / "d.xlsx", KIDNEY.sort_values("disease", ignore_index=True)
    data.to_excel(path, index=False, startrow=1, startcol=1)
    book = openpyxl.load_workbook(path)
    for rows in data.groupby("disease").groups.values():
        book.active.merge_cells(f"G{rows[0] + 3}:G{rows[-1] + 3}")
    book.save(path)
    assert pd.read_excel(path, header=1, engine="openpyxl").disease.count() == 4
    assert fit(path).equals(fit(data))
    book.active["E7"] = "#DIV/0!"
    assert book.active["E7"].data_type == "e"
    book.save(path)
    with pytest.raises(InputError, match="row 7, column 'age': #DIV/0! is a spreadsheet error"):
        fit(path)


def test_fit_marker_in_categorical_is_missing():
    data = pd.concat([KIDNEY, KIDNEY[:1].assign(disease="[Not Available]")])
    assert_matches_kidney(fit(data.astype({"disease": "category"})))


@pytest.mark.parametrize("name", ["CNSR", "censored", "cens", "os_censor", "isCensored", "alive"])
def test_fit_censoring_column_name_requires_event_value(name):
    data = KIDNEY.assign(**{name: 1 - KIDNEY.status})
    with pytest.raises(InputError, match=r"often marks a censored row.*`event_value`"):
        fit(data, event=name)
    assert_matches_kidney(fit(data, event=name, event_value=0))


def test_account_missing_value_code_appears_in_range():
    result = fit(KIDNEY.assign(age=KIDNEY.age.mask(KIDNEY.index == 5, -99)))
    assert "age runs from -99 to 69." in result.account


@pytest.mark.parametrize("separator", [",", ".", " "])
def test_fit_unambiguous_thousands_separator_is_parsed(tmp_path, separator):
    data = KIDNEY.assign(time=KIDNEY.time * 100)
    formatted = data.assign(time=[f"{time:,}".replace(",", separator) for time in data.time])
    text = formatted.to_csv(sep=";", decimal="," if separator == "." else ".")
    assert fit_text(tmp_path, text).equals(fit(data))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("23,1,48", "23,1,old"), "line 4, column 'age': 'old' is not a number"),
        (CSV.replace("23,1,48", "23,1,>48"), "line 4, column 'age'"),
        (CSV.replace("23,1,48", "23+,1,48"), "line 4, column 'time'"),
        (CSV.replace("23,1,48", "1e999,1,48"), "line 4, column 'time'"),
        (CSV.replace("23,1,48", "23,5,1,48"), "line 4: the row has 8 cells"),
        (CSV.replace("23,1,48", "23,48"), "line 4: the row has 6 cells"),
        (CSV.replace("23,1,48", '23,1,"48'), "line 4: .*quote"),
        (CSV.replace("23,1,48", "23,1,#DIV/0!"), "line 4, column 'age': #DIV/0! is a spreadsheet"),
        (CSV.replace("Other", "#REF!", 1), "line 2, column 'disease': #REF! is a spreadsheet"),
        (CSV.replace("GN", "gn", 1), "differ only in letter case"),
        (CSV.replace("sex", "age"), "2 columns are named 'age'"),
        (CSV.replace("frail", "frial"), "no column 'frail'. Did you mean 'frial'"),
        (CSV + "Total,7724,58,3321,132,,90\n", "totals"),
        (KIDNEY.assign(age=KIDNEY.age.astype(str) + " y").to_csv(), "line 2, column 'age'"),
        (
            KIDNEY.assign(age="1," + KIDNEY.age.astype(str) + "0", frail=1).to_csv(sep=";"),
            "thousands separator",
        ),
        (KIDNEY.assign(age=KIDNEY.sex.astype(str) + "%").to_csv(), "If these are categories"),
        (CSV.splitlines()[0], "no rows"),
        ("", "empty"),
        (b"PK\x03\x04\x00\x00\xff\x81", "not a text file"),
    ],
    ids=lambda value: value[:25] if len(value) < 60 else "",
)
def test_fit_invalid_file_raises_with_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        fit_text(tmp_path, text)


@pytest.mark.parametrize(
    ("codes", "value"),
    [({1: 2, 0: 1}, 2), ({1: "Dead ", 0: "alive"}, " DEAD"), ({1: 0, 0: 1}, "0.0")],
)
def test_fit_nonstandard_event_codes_require_event_value(codes, value):
    data = KIDNEY.assign(status=KIDNEY.status.map(codes))
    assert_matches_kidney(fit(data, event_value=value))
    if codes[1]:
        with pytest.raises(InputError, match=r"holds (1, 2|Dead, alive)\..*`event_value`"):
            fit(data)


def test_fit_competing_event_codes_are_censored_and_listed():
    data = KIDNEY.assign(status=np.where(KIDNEY.status, 1, KIDNEY.index % 2 * 2))
    with pytest.raises(InputError, match="0, 1, 2"):
        fit(data)
    assert_matches_kidney(result := fit(data, event_value=1))
    assert "18 censored (status = 0, 2)" in " ".join(result.account)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (KIDNEY.assign(time=KIDNEY.time - 8), {"log": True}, "row 1, column 'time': `log` needs"),
        (KIDNEY.assign(status=0), {}, "no events"),
        (KIDNEY.assign(status=KIDNEY.index < 3), {}, "3 events in 76 rows are too few for 6"),
        (KIDNEY.assign(frail=2 * KIDNEY.age), {}, "'frail' is collinear with 'age'"),
        (KIDNEY.assign(age=0.1), {}, "'age' is constant"),
        (KIDNEY.assign(disease="GN"), {}, "'disease' is constant"),
        (KIDNEY.assign(age=KIDNEY.status), {}, "'age' is constant among the events"),
        (KIDNEY.assign(time=pd.Timestamp("2020-01-01")), {}, "not a number"),
        (
            KIDNEY.assign(time=KIDNEY.time.where(KIDNEY.status == 1)),
            {},
            "18 of the 18 censored rows, but 0 of the 58 events.*'time'.*last follow-up",
        ),
        (
            KIDNEY.assign(age=KIDNEY.age.where((KIDNEY.status == 0) | (KIDNEY.index < 3))),
            {},
            "55 of the 58 events, but 0 of the 18 censored.*'age'",
        ),
        (
            KIDNEY.assign(status=KIDNEY.status.where(KIDNEY.status == 1)),
            {},
            "row 4, column 'status'.*missing in 18 rows",
        ),
        (KIDNEY, {"event_value": [1, 3]}, "not '3'"),
        (KIDNEY, {"event_value": "dead"}, "not 'dead'"),
        (KIDNEY, {"estimators": "oracle"}, "true y"),
        (KIDNEY, {"estimators": "{use: wls, order: rows}"}, "simulations only"),
        (KIDNEY, {"estimators": "ss"}, "needs `smooth`"),
        (KIDNEY, {"estimators": "wsl"}, "'wls'"),
        (KIDNEY, {"linear": "age,time"}, "given twice"),
    ],
)
def test_fit_invalid_data_or_options_raises(data, options, message):
    with pytest.raises(InputError, match=message):
        fit(data, **options)


@pytest.mark.slow
def test_fit_tobit_network_without_censoring_writes_report(tmp_path):
    entry = {"correction": "tobit", "model": "network", "hidden": [2]}
    data = KIDNEY.assign(status=1)
    result = censorsim.fit(data, "time", "status", linear="age", estimators=[entry], out=tmp_path)
    assert result.fits.architecture.tolist() == ["1-2-1"]
    assert (tmp_path / "figures/residuals.png").exists()


def test_fit_text_log_option_raises():
    with pytest.raises(InputError, match="log: 'false' is not True or False"):
        fit(KIDNEY, log="false")


def test_fit_text_covariate_with_negative_times_gives_group_means():
    result = get_estimates(
        fit(KIDNEY.assign(time=KIDNEY.time - 1000, status=1), linear="disease"), "wls"
    )
    means = KIDNEY.groupby("disease").time.mean()
    expected = {f"disease[{level}]": means[level] - means["AN"] for level in ("GN", "Other", "PKD")}
    assert result == pytest.approx(expected | {"intercept": means["AN"] - 1000})


def test_fit_single_row_level_has_no_standard_error():
    result = fit(KIDNEY.assign(disease=KIDNEY.disease.mask(KIDNEY.index == 0, "rare"))).set_index(
        "term"
    )
    assert result.index[result.se.isna()].tolist() == ["disease[rare]"]
