"""Reading data: precision, event labels, row numbers, missing markers, encodings and dates."""

import io
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import DATA, write_study

import censorsim
from censorsim import InputError
from censorsim.config.loader import read_study
from censorsim.io.dates import compute_days_between
from censorsim.io.raw_table import from_frame
from censorsim.io.readers import read_file

CASES = DATA / "cases"
DOSE = pd.read_csv(CASES / "dose.csv")
CITIES = DOSE.assign(city=np.resize(["Bern", "Zürich"], len(DOSE)))


def fit_wls(data, **options):
    return censorsim.fit(data, "time", "status", **({"estimators": "wls"} | options))


def assert_same_coefficients(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize(
    "options",
    [{"where": "dose <= 0.2"}, {"formula": "I(dose > 0.2)"}, {"formula": "C(dose)"}],
    ids=str,
)
def test_fit_float32_column_matches_csv(tmp_path, options):
    dtypes = ("float32", "Float32", "float32[pyarrow]", "float16", pd.SparseDtype("float32"))
    frames = [DOSE.astype({"dose": dtype}) for dtype in dtypes]
    frames[0].to_parquet(tmp_path / "dose.parquet")
    expected = fit_wls(CASES / "dose.csv", **options)
    for source in (CASES / "dose.dta", tmp_path / "dose.parquet", *frames):
        assert_same_coefficients(fit_wls(source, **options), expected)


def test_fit_float32_categorical_has_decimal_levels():
    data = DOSE.assign(dose=DOSE.dose.astype("float32").astype("category"))
    assert "dose[0.2]" in list(fit_wls(data, linear="dose").term)


def write_labelled_events(directory, labels, description=None):
    path = directory / "labels.sav"
    value_labels = {"status": {code: label for code, label in enumerate(labels) if label}}
    pyreadstat.write_sav(
        DOSE, path, column_labels={"status": description}, variable_value_labels=value_labels
    )
    return path


def test_fit_inverted_labels_requires_event_value():
    path = CASES / "inverted_labels.sav"
    with pytest.raises(InputError, match=r"0 'Dead', 1 'Still in study'.*`event_value`"):
        fit_wls(path)
    deaths = pyreadstat.read_sav(path)[0].status == 0
    assert list(fit_wls(path, event_value="dead").fitted.event) == list(deaths)


@pytest.mark.parametrize(
    ("labels", "description"),
    [
        (("Dead", "In follow-up"), None),
        (("Dead", ""), None),
        (("Relapse", "Death"), None),
        (("Not censored", ""), None),
        (("No", "In study"), None),
        (("Group A", "Group B"), None),
        (("No", "Yes"), "Still alive?"),
        (("", ""), "Censored (1 = yes)"),
    ],
)
def test_fit_unclear_labels_requires_event_value(tmp_path, labels, description):
    with pytest.raises(InputError, match="`event_value`"):
        fit_wls(write_labelled_events(tmp_path, labels, description))


@pytest.mark.parametrize(
    ("labels", "description"),
    [
        (("Alive", "Dead"), "Alive at last visit"),
        (("No", "Yes"), "Died"),
        (("No relapse", "Relapse"), None),
        (("Censored", "Discharged"), "Censoring status"),
        (("", ""), "Status (0 = censored, 1 = infected)"),
    ],
)
def test_fit_clear_labels_reads_one_as_event(tmp_path, labels, description):
    result = fit_wls(write_labelled_events(tmp_path, labels, description))
    assert list(result.fitted.event) == list(DOSE.status)


def test_predict_blank_row_keeps_row_numbers_and_covariates():
    data = DOSE.rename(columns={"dose": "x"})
    result = fit_wls(data, linear="x", predict=CASES / "new_rows.csv")
    intercept, slope = result.estimate
    expected = {
        "row": [1, 2, 3],
        "x": [0, np.nan, 1],
        "wls": [intercept, np.nan, intercept + slope],
    }
    pd.testing.assert_frame_equal(result.predictions, pd.DataFrame(expected))


def test_predict_single_text_column_keeps_every_row(tmp_path, skip_figures):
    (path := tmp_path / "new.csv").write_text("row\nBern\n\nZürich\nBern\n", "utf-8")
    fit_wls(CITIES.rename(columns={"city": "row"}), linear="row", predict=path, out=tmp_path / "o")
    written = pd.read_csv(tmp_path / "o/predictions.csv")
    assert list(written.row) == [1, 2, 3, 4]
    assert list(written["covariate[row]"].fillna("")) == ["Bern", "", "Zürich", "Bern"]
    assert list(written.wls.notna()) == [True, False, True, True]


def test_predict_row_with_only_a_level_is_not_a_footnote(tmp_path):
    (path := tmp_path / "new.csv").write_text("city,dose\nBern,\nBern,1\nBern,\n")
    predictions = fit_wls(CITIES, linear="city,dose", predict=path).predictions
    assert list(predictions.wls.notna()) == [False, True, False]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_fitted_row_counts_blank_rows(tmp_path, suffix):
    data, path = DOSE.reindex([0, -1, *DOSE.index[1:]]), tmp_path / f"data.{suffix}"
    (data.to_csv if suffix == "csv" else data.to_excel)(path, index=False)
    assert list(fit_wls(path).fitted.row) == [1, *range(3, len(data) + 1)]


def test_account_missing_marker_is_named_and_can_be_kept(tmp_path, skip_figures):
    path = CASES / "categories.csv"
    assert (
        "Read as missing in region: 'NA' (41). To keep a marker as a level, give "
        "--keep-level region=NA."
    ) in fit_wls(path, linear="region").account
    new_rows = pd.DataFrame({"region": ["NA"]})
    options = {"keep_level": {"region": "NA"}, "predict": new_rows, "out": tmp_path}
    result = fit_wls(path, linear="region", **options)
    assert list(result.term) == ["intercept", "region[EU]", "region[NA]"]
    assert result.fits.rows[0] == 120
    assert result.predictions.wls[0] == pytest.approx(result.estimate[0] + result.estimate[2])
    assert "--keep-level region=NA" in (tmp_path / "outputs.json").read_text()


def test_account_user_marker_in_numbers_is_named():
    data = DOSE.assign(dose=DOSE.dose.mask(DOSE.index < 2, -99))
    assert (
        "Read as missing in dose: '-99' (2)." in fit_wls(data, linear="dose", missing=-99).account
    )


def test_where_missing_marker_is_named():
    path = CASES / "categories.csv"
    assert "'NA' (41)" in " ".join(fit_wls(path, where="region != 'EU'").account)
    for options in ({"where": "region == 'NA'"}, {"where": "region != 'EU'", "linear": "region"}):
        with pytest.raises(InputError, match="keep_level='region=NA'"):
            fit_wls(path, **options)
    assert fit_wls(path, where="region == 'NA'", keep_level="region=NA").fits.rows[0] == 41


@pytest.mark.parametrize(
    ("value", "message"), [("NA", "write column=level"), ("regoin=NA", "Did you mean 'region'")]
)
def test_keep_level_invalid_value_raises(value, message):
    with pytest.raises(InputError, match=message):
        fit_wls(CASES / "categories.csv", linear="region", keep_level=value)


def test_fit_bracketed_negation_is_a_level():
    result = fit_wls(CASES / "categories.csv", linear="therapy")
    assert result.fits.rows[0] == 120
    assert "the levels (not treated) (67), surgery (53)" in result.account[-1]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_fit_invalid_utf8_byte_names_line(tmp_path, newline):
    text = CITIES.replace("Bern", "İzmir").to_csv(index=False, lineterminator=newline)
    (path := tmp_path / "data.csv").write_bytes(text.encode() + b"1,1,0.1,Gen\xe8ve")
    with pytest.raises(InputError, match=rf"line {len(CITIES) + 2}: not utf-8 .*0xE8.*`encoding`"):
        fit_wls(path, linear="city")


def test_fit_nul_byte_names_line(tmp_path):
    (path := tmp_path / "data.csv").write_text("time,status\n1,1\n2\0,1\n")
    with pytest.raises(InputError, match="line 3 has a NUL byte"):
        fit_wls(path)


@pytest.mark.parametrize("delimiter", ",;\t| ")
def test_read_study_printed_values_beneath_title_are_read(tmp_path, delimiter):
    table = "estimator,term,measure,printed,runs\nwls,x1,mean,1.98,10\n".replace(",", delimiter)
    (tmp_path / "printed.csv").write_text(f"Table 1: each measure, by estimator\n{table}")
    (row,) = read_study(write_study(tmp_path, published="printed.csv")).printed
    assert (row.estimator, row.term, row.printed) == ("wls", "x1", "1.98")


def test_read_study_invalid_utf8_byte_names_line(tmp_path):
    path = write_study(tmp_path, published="printed.csv")
    (tmp_path / "printed.csv").write_bytes(b"estimator,measure,printed,runs\n\xe9")
    with pytest.raises(InputError, match=r"printed\.csv, line 2: not utf-8"):
        read_study(path)
    path.write_bytes(b"\n# caf\xe9\n" + path.read_bytes())
    with pytest.raises(InputError, match=r"line 2: not utf-8 .* Save the file as UTF-8"):
        read_study(path)


@pytest.mark.parametrize(
    ("prefix", "codec", "option"),
    [
        ("\ufeff", "utf-16-be", None),
        ("\ufeff", "utf-8", "cp1252"),
        ("", "cp1252", "windows-1252"),
        ("", "utf-16-le", "utf-16-le"),
    ],
)
def test_read_file_declared_encoding_preserves_text(tmp_path, prefix, codec, option):
    (path := tmp_path / "data.csv").write_bytes(f"{prefix}city,cost\nZürich,€5\n".encode(codec))
    assert read_file(path, ["city", "cost"], option).frame.values.tolist() == [["Zürich", "€5"]]


@pytest.mark.parametrize("encoding", ["latin-1", "latin_1", "cp1252"])
def test_read_file_sav_accepts_python_encoding_names(tmp_path, encoding):
    pyreadstat.write_sav(pd.DataFrame({"city": ["Z_rich"]}), path := tmp_path / "data.sav")
    path.write_bytes(path.read_bytes().replace(b"Z_rich", b"Z\xfcrich"))
    assert list(read_file(path, ["city"], encoding).frame.city) == ["Zürich"]


@pytest.mark.parametrize(
    ("suffix", "display_format", "units_per_day"),
    [
        ("dta", "%tdDD/NN/CCYY", 1),
        ("dta", "%dM_d,_CY", 1),
        ("dta", "%tcDDmonCCYY_HH:MM", 86_400_000),
        ("xpt", "WORDDATE18.", 1),
        ("xpt", "YYMMDDN8.", 1),
        ("xpt", "DATEAMPM22.", 86_400),
        ("sav", "EDATE8", 86_400),
    ],
)
def test_days_between_display_format_is_a_date(tmp_path, suffix, display_format, units_per_day):
    days = pd.DataFrame({"start": [150_000.0, 150_001], "end": [150_010.0, 150_041]})
    days -= 0 if suffix == "sav" else 130_000  # SPSS counts from 1582, and the others from 1960.
    write = getattr(pyreadstat, "write_xport" if suffix == "xpt" else f"write_{suffix}")
    path = tmp_path / f"dates.{suffix}"
    write(days * units_per_day, path, variable_format=dict.fromkeys(days, display_format))
    table = read_file(path, ["start", "end"], None)
    end_text = table.frame.end.astype("string[pyarrow]")
    assert list(compute_days_between(table, "start", "end", end_text)) == [10, 40]


def compute_days_since_new_year(ends):
    frame = pd.DataFrame({"start": "2024-01-01", "end": ends}, dtype="string[pyarrow]")
    table = from_frame(frame, ["start", "end"])
    return list(compute_days_between(table, "start", "end", table.frame.end))


def test_days_between_named_months_uses_no_per_cell_parser(monkeypatch):
    expected = {
        "31jan2024": 30,
        "01JAN2024:06:00:00": 0.25,
        "2 Sept 2024": 245,
        "Wednesday, January 3, 2024 12:00 AM": 2,
        "Jan. 3, 2024 12:00 pm": 2.5,
        "3-Jan-2024 6:00 PM": 2.75,
        "2024-1-3T08:00:00.0+02:00": 2.25,
        "2024/01/03": 2,
    }
    to_datetime, formats = pd.to_datetime, set()

    def record_format(values, **options):
        formats.add(options["format"])
        return to_datetime(values, **options)

    monkeypatch.setattr(pd, "to_datetime", record_format)
    assert compute_days_since_new_year(list(expected)) == list(expected.values())
    assert formats == {"ISO8601"}  # With "mixed", dateutil parses each cell in Python.


@pytest.mark.parametrize("text", ["30feb2024", "3foo2024", "3jan2024:25:00", "2024-01-03 10:61"])
def test_days_between_invalid_date_raises(text):
    with pytest.raises(InputError, match=r"row 2.*not a date"):
        compute_days_since_new_year(["3jan2024", text])


def build_ods(rows_xml):
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "manifest")
    )
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {namespaces}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{rows_xml}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return stream.getvalue()


def test_read_file_ods_merged_cell_fills_its_rows(tmp_path):
    def format_cell(text, row_span=1):
        attributes = f'office:value-type="string" table:number-rows-spanned="{row_span}"'
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [
        format_cell("arm") + format_cell("time"),
        format_cell("A", row_span=2) + format_cell("1"),
        "<table:covered-table-cell/>" + format_cell("2"),
        "<table:table-cell/>" + format_cell("3"),
    ]
    rows_xml = f'<table:table-row table:number-rows-repeated="3">{margin}</table:table-row>'
    rows_xml += "".join(f"<table:table-row>{margin}{row}</table:table-row>" for row in rows)
    (path := tmp_path / "data.ods").write_bytes(build_ods(rows_xml))
    assert list(read_file(path, ["arm", "time"], None).frame.arm) == ["A", "A", ""]
