"""File formats, value labels, missing-value markers, dates and times such as 6+."""

import csv
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import CONFIGS, run_cli

import censorsim
from censorsim import InputError, limits

KIDNEY = pd.read_csv(CONFIGS / "kidney.csv")[["id", "time", "status", "age", "frail", "disease"]]
MODEL = {"time": "time", "event": "status", "linear": "age,frail,disease", "estimators": "wls"}
DISEASES = dict(enumerate(sorted(set(KIDNEY.disease)), 1))
CODED = KIDNEY.assign(disease=KIDNEY.disease.map({v: k for k, v in DISEASES.items()}))
LABELS = {"disease": DISEASES, "status": {0: "Censored", 1: "Infected"}}
LABELLED_WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav}


def fit(data, **changes):
    return censorsim.fit(data, **(MODEL | changes))


@cache
def fit_kidney():
    return fit(KIDNEY)


def assert_same_fit(result, data=None):
    """Compare `result` with the fit to `data`, which defaults to the kidney data."""
    expected = fit_kidney() if data is None else fit(data)
    pd.testing.assert_frame_equal(result, expected, check_frame_type=False, rtol=1e-12)


def write_data(directory, suffix, data=KIDNEY, **options):
    path = directory / f"kidney.{suffix}"
    if suffix in LABELLED_WRITERS:
        LABELLED_WRITERS[suffix](data, path, **options)
    elif suffix == "xpt":
        pyreadstat.write_xport(data, path)
    else:
        writer = {"xlsx": data.to_excel, "parquet": data.to_parquet}.get(suffix, data.to_csv)
        writer(path, **({"index": False} | options))
    return path


def replace_cell(data, column, value, row=3):
    return data.assign(**{column: data[column].mask(data.index == row, value)})


@pytest.mark.parametrize(
    "suffix",
    ["csv", "csv.gz", "csv.bz2", "csv.xz", "csv.zip", "xlsx", "parquet", "dta", "sav", "xpt"],
)
def test_fit_each_format_matches_data_frame(tmp_path, suffix):
    assert_same_fit(fit(write_data(tmp_path, suffix)))


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.xz", "zip", "dta", "sav", "xpt", "sas7bdat"])
def test_fit_corrupt_file_raises(tmp_path, suffix):
    (path := tmp_path / f"d.{suffix}").write_text(KIDNEY.to_csv())
    with pytest.raises(InputError, match="not a readable"):
        fit(path)


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.zip"])
def test_fit_decompressed_size_over_limit_raises(tmp_path, monkeypatch, suffix):
    path = write_data(tmp_path, suffix)
    monkeypatch.setattr(limits, "MAX_DATA_BYTES", path.stat().st_size + 1)
    with pytest.raises(InputError, match="once unpacked: larger than the limit"):
        fit(path)


def test_fit_workbook_number_is_not_read_as_thousands(tmp_path):
    ages = replace_cell(KIDNEY.astype({"age": object}), "age", "31,5")
    assert_same_fit(fit(write_data(tmp_path, "xlsx", ages)), replace_cell(KIDNEY, "age", 31.5))
    with pytest.raises(InputError, match=r"column 'age'.*decimal mark"):
        fit(write_data(tmp_path, "xlsx", replace_cell(ages, "age", 1.234, row=5)))


def test_fit_zip_requires_one_data_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "d.zip", "w") as archive:
        archive.write(write_data(tmp_path, "dta"), "data/kidney.dta")
        archive.writestr("__MACOSX/._kidney.dta", "")
    assert_same_fit(fit(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", "")
    with pytest.raises(InputError, match="holds 2 files"):
        fit(path)


def test_fit_command_compressed_file_names_directory_by_stem(tmp_path, monkeypatch, skip_figures):
    monkeypatch.chdir(tmp_path)
    run_cli(
        "fit", write_data(tmp_path, "csv.gz"), *(f"--{key}={value}" for key, value in MODEL.items())
    )
    assert (tmp_path / "results/kidney/fits.csv").exists()


@pytest.mark.parametrize(("name", "call"), [("d.rds", "readRDS"), ("d.RData", "load")])
def test_fit_r_data_file_suggests_export_call(tmp_path, name, call):
    (tmp_path / name).write_bytes(b"\x1f\x8b")
    with pytest.raises(InputError, match=rf"write.csv.*{call}\('{name}'\)"):
        fit(tmp_path / name)


@pytest.mark.parametrize("sep", ",;\t ")
@pytest.mark.parametrize("heading", ["", False])
@pytest.mark.parametrize("quoting", [csv.QUOTE_NONNUMERIC, csv.QUOTE_MINIMAL])
def test_fit_row_names_are_skipped(tmp_path, sep, heading, quoting):
    data = KIDNEY.drop(columns="id").rename(index=lambda row: str(row + 1))
    options = {"sep": sep, "index": True, "index_label": heading, "quoting": quoting}
    assert_same_fit(fit(write_data(tmp_path, "txt", data, **options)))


def test_fit_unquoted_decimal_commas_are_not_row_names(tmp_path):
    text = KIDNEY.assign(id=KIDNEY.index + 1).to_csv(index=False).replace(".", ",")
    (path := tmp_path / "d.csv").write_text(text)
    with pytest.raises(InputError, match="line 2: the row has 7 cells"):
        fit(path)


@pytest.mark.parametrize("suffix", LABELLED_WRITERS)
def test_fit_value_labels_name_levels_and_event(tmp_path, suffix):
    assert_same_fit(fit(write_data(tmp_path, suffix, CODED, variable_value_labels=LABELS)))
    flipped = CODED.assign(status=1 - CODED.status, disease=5 - CODED.disease)
    labels = {
        "status": {0: "Infected", 1: "Censored"},
        "disease": {5 - code: label for code, label in DISEASES.items()},
    }
    path = write_data(tmp_path, suffix, flipped, variable_value_labels=labels)
    with pytest.raises(InputError, match=r"0 'Infected', 1 'Censored'. Say which"):
        fit(path)
    in_code_order = pd.Categorical(KIDNEY.disease, list(DISEASES.values())[::-1])
    for value in (0, "infected"):
        assert_same_fit(fit(path, event_value=value), KIDNEY.assign(disease=in_code_order))


@pytest.mark.parametrize("suffix", LABELLED_WRITERS)
@pytest.mark.parametrize("column", ["age", "time"])
def test_fit_labelled_code_in_numeric_column_raises(tmp_path, suffix, column):
    labels = {column: {999: "not asked"}}
    assert_same_fit(fit(write_data(tmp_path, suffix, variable_value_labels=labels)))
    path = write_data(
        tmp_path, suffix, replace_cell(KIDNEY, column, 999), variable_value_labels=labels
    )
    with pytest.raises(InputError, match=r"row 4.*999 has the value label.*missing='not asked'"):
        fit(path)
    for marker in (999, "not asked"):
        assert_same_fit(fit(path, missing=marker), KIDNEY.drop(3))


def test_fit_declared_missing_values_are_dropped(tmp_path):
    data = replace_cell(replace_cell(KIDNEY, "age", 999), "disease", "X", row=5)
    path = write_data(tmp_path, "sav", data, missing_ranges={"age": [999], "disease": ["X"]})
    assert_same_fit(fit(path), KIDNEY.drop([3, 5]))
    data = replace_cell(CODED.astype({"disease": object}), "disease", "a")
    options = {"missing_user_values": {"disease": ["a"]}}
    labels = {"disease": DISEASES | {"a": "Refused"}}
    path = write_data(tmp_path, "dta", data, variable_value_labels=labels, **options)
    assert_same_fit(fit(path), KIDNEY.drop(3))


@pytest.mark.parametrize("suffix", [None, "csv", "xlsx", "parquet", "dta"])
def test_missing_option_markers_drop_rows(tmp_path, suffix):
    data = KIDNEY.astype({"status": float})
    markers = {"time": -99, "status": -99, "frail": -9.9, "disease": "Not Done"}
    for row, (column, marker) in enumerate(markers.items()):
        data = replace_cell(data, column, marker, row)
    source = write_data(tmp_path, suffix, data) if suffix else data
    assert_same_fit(fit(source, missing=[-99, "−9.9", "not done"]), KIDNEY[4:])


def test_missing_option_number_matches_any_representation(tmp_path):
    data = replace_cell(KIDNEY, "frail", -9.9)
    assert fit(data.astype({"frail": np.float32}), missing=-9.9).fits.rows[0] == len(KIDNEY) - 1
    path = write_data(tmp_path, "csv", data, sep=";", decimal=",", float_format="%.2f")
    assert_same_fit(fit(path, missing=-9.9), KIDNEY.drop(3))
    path = write_data(tmp_path, "csv", replace_cell(KIDNEY.astype({"time": str}), "time", "99,000"))
    assert_same_fit(fit(path, missing=99), replace_cell(KIDNEY, "time", 99_000))


def test_encoding_option_decodes_or_raises(tmp_path):
    data = KIDNEY.replace({"disease": {"PKD": "Поликистоз"}})
    path = write_data(tmp_path, "csv.gz", data, encoding="cp1251")
    assert_same_fit(fit(path, encoding="cp1251"), data)
    with pytest.raises(InputError, match=r"line \d+: not utf-8 text"):
        fit(path, encoding="utf-8")
    with pytest.raises(InputError, match="'russian' is not known"):
        fit(path, encoding="russian")


START = pd.Series(pd.date_range("2019-12-20", periods=len(KIDNEY)))
DATED = KIDNEY.assign(start=START, time=START + pd.to_timedelta(KIDNEY.time, "D"))


@pytest.mark.parametrize("suffix", [None, "csv", "xlsx", "parquet", "dta", "sav", "xpt"])
def test_since_stored_dates_give_days(tmp_path, suffix):
    data = replace_cell(DATED, "time", pd.NaT)
    source = write_data(tmp_path, suffix, data) if suffix else data
    assert_same_fit(fit(source, since="start"), KIDNEY.drop(3))


@pytest.mark.parametrize(
    "form",
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d%b%Y", "%d-%b-%Y", "%B %d, %Y"],
)
def test_since_text_dates_give_days(tmp_path, form):
    assert_same_fit(fit(write_data(tmp_path, "csv", DATED, date_format=form), since="start"))


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        (["03/04/2020", "05/06/2020"], "may have the day or the month first"),
        (["13/04/2020", "05/16/2020"], "different orders"),
        (["13/04/2020", "2020-05-06"], "written in different ways"),
        (["2020-05-06", "2020-31-01"], "row 2.*not a date"),
        (["13/04/2020", "31/04/2020"], "row 2.*not a date"),
        (["13/04/20", "14/04/20"], "four-digit year"),
        ([43900, 43901], "not a date"),
        (["2020-05-06", "2019-12-31"], "row 2.*2019-12-31 is before 2020-01-01"),
    ],
)
def test_since_ambiguous_or_invalid_dates_raise(ends, message):
    with pytest.raises(InputError, match=message):
        fit(KIDNEY[:2].assign(start="2020-01-01", time=ends), since="start")


SUFFIXED = KIDNEY.assign(time=KIDNEY.time.astype(str) + np.where(KIDNEY.status, "", "+"))


@pytest.mark.parametrize("event", [None, "status"])
def test_fit_plus_suffix_is_censored(tmp_path, event):
    assert_same_fit(fit(write_data(tmp_path, "csv", SUFFIXED), event=event))


def test_fit_absent_or_contradictory_suffix_raises():
    with pytest.raises(InputError, match="Name the event column with `event`"):
        fit(KIDNEY, event=None)
    with pytest.raises(InputError, match=r"row 1.*has a \+.*says an event"):
        fit(replace_cell(SUFFIXED, "time", "8+", row=0))
    with pytest.raises(InputError, match=r"row 1.*has no \+.*says censored"):
        fit(replace_cell(SUFFIXED, "status", 0, row=0))


def test_where_value_label_selects_rows(tmp_path):
    path = write_data(tmp_path, "sav", CODED, variable_value_labels=LABELS)
    assert_same_fit(fit(path, where="disease != 'PKD'"), KIDNEY[KIDNEY.disease != "PKD"])
