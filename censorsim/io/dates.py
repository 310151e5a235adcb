"""Parsing columns of dates. An ambiguous order of day and month raises an error."""

import pandas as pd
import pyarrow as pa

from censorsim.io.column_types import get_display_text
from censorsim.io.raw_table import RawTable

CLOCK = (
    r"(?:[T ,:]+(?P<hour>[0-9]{1,2})(?P<minutes>:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?) ?"
    r"(?P<meridiem>[AP]M)?(?P<zone>Z|[-+][0-9:]{2,5})?)?"
)
WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? +)?"
YEAR, DAY = r"(?P<year>[0-9]{4})", r"(?P<day>[0-9]{1,2})"
MONTH, MONTH_NAME = r"(?P<month>[0-9]{1,2})", r"(?P<month>[A-Z]{3,9})"
UNAMBIGUOUS_FORMS = (
    rf"{YEAR}[-/.]{MONTH}[-/.]{DAY}",
    rf"{WEEKDAY}{DAY}[-/. ]*{MONTH_NAME}[-/., ]*{YEAR}",
    rf"{WEEKDAY}{MONTH_NAME}\.? +{DAY},? +{YEAR}",
)
DAY_FIRST, MONTH_FIRST = (rf"{a}[-/.] ?{b}[-/.] ?{YEAR}" for a, b in ((DAY, MONTH), (MONTH, DAY)))
MONTH_NAMES = (  # Not from `calendar`, whose names follow the locale.
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE", "JULY", "AUGUST", "SEPTEMBER"),
    *("OCTOBER", "NOVEMBER", "DECEMBER"),
)
MONTH_NUMBERS = {
    spelling: f"{number:02}"
    for number, name in enumerate(MONTH_NAMES, 1)
    for spelling in (name, name[:3], name[:4], str(number), f"{number:02}")
}
DATE_FORMAT_HINT = "Write dates as 2024-01-31."


def extract_fields(text: pd.Series, form: str) -> pd.DataFrame:
    """Return the named groups of `form` and `CLOCK` for the cells that match, using Arrow."""
    upper = text.astype(pd.ArrowDtype(pa.string())).str.upper()
    return upper.str.extract(f"^{form}{CLOCK}$").dropna(subset="year").astype("string[pyarrow]")


def parse_timestamps(fields: pd.DataFrame) -> pd.Series:
    """Join `fields` into ISO 8601, which pandas parses in compiled code. Invalid ones give NaT."""
    hour = fields.hour.replace("", "0").astype("int64[pyarrow]").astype(int)
    on_12_hour_clock = ((fields.meridiem != "") & (hour <= 12)).astype(bool)
    hour = hour.mask(on_12_hour_clock, hour % 12 + 12 * (fields.meridiem == "PM").astype(int))
    month = fields.month.map(MONTH_NUMBERS).astype("string[pyarrow]")
    date = fields.year + "-" + month + "-" + fields.day
    clock = hour.astype("string[pyarrow]") + fields.minutes.replace("", ":00")
    # pandas 2 gives a time without a zone the offset of the preceding one.
    zone = fields.zone.replace("", "Z") if (fields.zone != "").any() else ""
    return pd.to_datetime(date + "T" + clock + zone, format="ISO8601", errors="coerce", utc=True)


def is_day_first(table: RawTable, columns: dict[str, pd.Series]) -> bool:
    """Whether dates such as 01/02/2024 start with the day, as shown by a number above 12.

    Raises:
        InputError: No date in `columns` shows the order, or the dates show both orders.
    """
    text = pd.concat(columns)
    if (fields := extract_fields(text, DAY_FIRST)).empty:
        return False
    text = text.loc[fields.index]
    day_first, month_first = (text[fields[name].astype(int) > 12] for name in ("day", "month"))
    if day_first.empty != month_first.empty:
        return month_first.empty
    if day_first.empty:
        examples, problem = text, "may have the day or the month first, and no date shows which"
    else:
        examples, others = sorted((day_first, month_first), key=len)
        problem = f"and '{others.iloc[0]}' have the day and the month in different orders"
    name, index = examples.index[0]
    raise table.build_cell_error(index, name, f"'{examples.iloc[0]}' {problem}. {DATE_FORMAT_HINT}")


def parse_dates(table: RawTable, name: str, text: pd.Series, day_first: bool) -> pd.Series:
    """Parse `text`, the cells of column `name`, into UTC timestamps. Missing cells give NaT."""
    forms = (DAY_FIRST if day_first else MONTH_FIRST, *UNAMBIGUOUS_FORMS)
    matches = [extract_fields(text, form) for form in forms]
    fields = pd.concat(matches)
    is_year_last = text.index.isin(matches[0].index)
    is_unambiguous = text.index.isin(fields.index) & ~is_year_last
    if is_year_last.any() and is_unambiguous.any():
        # A spreadsheet set to the other order converts the dates that it can, and swaps them.
        minority, majority = sorted((text[is_year_last], text[is_unambiguous]), key=len)
        problem = f"'{minority.iloc[0]}' and '{majority.iloc[0]}' are written in different ways."
        raise table.build_cell_error(minority.index[0], name, f"{problem} {DATE_FORMAT_HINT}")
    values = parse_timestamps(fields).reindex(text.index)
    if not (invalid := text[text.notna() & values.isna()]).empty:
        problem = (
            f"'{invalid.iloc[0][:40]}' is not a date with a day, a month and a four-digit year."
        )
        raise table.build_cell_error(invalid.index[0], name, f"{problem} {DATE_FORMAT_HINT}")
    return values


def compute_days_between(table: RawTable, start: str, end: str, end_text: pd.Series) -> pd.Series:
    """Return the days from column `start` to column `end`, whose cells are `end_text`."""
    columns = {start: get_display_text(table, start), end: end_text}
    day_first = is_day_first(table, columns)
    start_dates, end_dates = (
        parse_dates(table, name, text, day_first) for name, text in columns.items()
    )
    days = (end_dates - start_dates) / pd.Timedelta(days=1)
    for index in days.index[days < 0][:1]:
        problem = f"{end_text[index]} is before {columns[start][index]}, the date in '{start}'."
        raise table.build_cell_error(index, end, problem)
    return days
