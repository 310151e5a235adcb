"""Parsing a column's cells as numbers, levels or codes. Ambiguous cells raise an error."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_complex_dtype, is_float_dtype, is_numeric_dtype

from censorsim import limits
from censorsim.errors import InputError
from censorsim.io.raw_table import RawTable, normalize_text

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", ".", "'--")
# Only phrases that say that a value is absent: "(not treated)" is a level.
BRACKETED_MISSING = (
    r"[\[(<] *(unknown|missing|n/?a|no data|pending|discrepancy|not (answered|applicable|asked"
    r"|assessed|available|collected|documented|evaluated|known|measured|provided|recorded|reported"
    r"|specified|stated)) *[\])>]"
)
SPREADSHEET_ERROR = r"#\S+[!?]|#GETTING_DATA|#{3,}|Err:[0-9]{3}"
BOOLEAN_CODES = {"true": "1", "false": "0"}
EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
NUMBER_PATTERNS = {  # By decimal mark: the pattern of a number and of its thousands separator.
    decimal_mark: (
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands_separators}[0-9]{{3}})+)"
        rf"(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+){EXPONENT}",
        thousands_separators,
    )
    for decimal_mark, thousands_separators in {".": "[, '’]", ",": "[. '’]"}.items()
}
MAX_NUMBER_LIKE_LEVELS = 10


def trim_cells(cells: Any) -> pd.Series:
    """Convert `cells` to trimmed strings with ASCII spaces and minus signs."""
    text = pd.Series(cells).astype("string[pyarrow]")
    text = text.str.replace("[\u00a0\u202f\u2009]", " ", regex=True)
    return text.str.strip().str.replace("−", "-")


def is_missing_marker(table: RawTable, name: str, text: pd.Series) -> pd.Series:
    """Return a mask of `text`, the cells or value labels of column `name`, that mean missing.

    A user's marker −99 also matches −99.0 and −99,00, but not −99,000, which may be thousands.
    """
    lower = text.str.lower()
    is_marker = lower.isin(MISSING_MARKERS) | lower.str.fullmatch(BRACKETED_MISSING, na=False)
    if table.missing_markers:
        zeros = r"^(-?[0-9]+)[.,](?:0|00|0000+)$"
        markers = (
            trim_cells(list(table.missing_markers))
            .str.lower()
            .str.replace(zeros, r"\1", regex=True)
        )
        is_marker |= lower.str.replace(zeros, r"\1", regex=True).isin(markers)
    return (is_marker & ~lower.isin(table.kept_levels.get(name, []))).astype(bool)


def parse_numeric_markers(markers: Sequence[str]) -> list[float]:
    """Return the numeric `markers`, in double precision and as rounded to single precision."""
    # Not Series.str.replace: pandas 2 passes the pattern to Arrow, which has no lookahead.
    text = pd.Series(
        [re.sub(r",(?![0-9]{3}$)", ".", marker) for marker in trim_cells(list(markers))]
    )
    values = pd.to_numeric(text, errors="coerce").dropna().to_numpy(float)
    with np.errstate(over="ignore"):
        return [*values, *values.astype(np.float32).astype(float)]


def is_coded_missing(table: RawTable, name: str) -> pd.Series:
    """Return a mask of the cells whose number or value label means missing."""
    cells = table.frame[name]
    is_missing = pd.Series(False, cells.index, name=name)
    if label_by_code := table.labels.get(name):
        labels = trim_cells(dict(label_by_code))
        is_missing_label = is_missing_marker(table, name, labels) & (labels != "")
        is_missing |= cells.isin(labels.index[is_missing_label])
    if table.missing_markers and is_float_dtype(cells):
        is_missing |= cells.isin(parse_numeric_markers(table.missing_markers))
    return is_missing


def get_display_text(table: RawTable, name: str) -> pd.Series:
    """Return each cell of column `name` as its value label, or as stored if it has none."""
    if labels := get_used_labels(table, name):
        return table.frame[name].map(build_level_names(labels)).astype("string[pyarrow]")
    return get_stored_text(table, name)


def get_stored_text(table: RawTable, name: str) -> pd.Series:
    """Return the trimmed cells of column `name`, with NA for every missing-value marker."""
    text = trim_cells(table.frame[name])
    # pandas matches this pattern in Python, so a fast test of the prefix comes first.
    candidates = text[text.str.match("#|Err:", na=False)]
    if not (errors := candidates[candidates.str.fullmatch(SPREADSHEET_ERROR)]).empty:
        problem = f"{errors.iloc[0][:40]} is a spreadsheet error. Correct it, or empty the cell."
        raise table.build_cell_error(errors.index[0], name, problem)
    return text.mask(is_missing_marker(table, name, text) | is_coded_missing(table, name))


def get_used_labels(table: RawTable, name: str) -> dict[Any, str]:
    """Map each code in column `name`, in order, to its value label or to "".

    The result is empty if no label differs from its code.
    """
    if not (labels := table.labels.get(name)):
        return {}
    codes = sorted(table.frame[name][get_stored_text(table, name).notna()].unique())
    used_labels = {code: normalize_text(labels.get(code, "")) for code in codes}
    is_informative = any(
        label and normalize_code(label) != normalize_code(str(code))
        for code, label in used_labels.items()
    )
    return used_labels if is_informative else {}


def has_numeric_dtype(cells: pd.Series) -> bool:
    """Whether `cells` has a real or boolean dtype."""
    return (is_numeric_dtype(cells) and not is_complex_dtype(cells)) or is_bool_dtype(cells)


def match_numbers(text: pd.Series, decimal_mark: str) -> pd.Series:
    """Return a mask of the cells that are numbers written with `decimal_mark`."""
    return text.str.fullmatch(NUMBER_PATTERNS[decimal_mark][0]).fillna(False).astype(bool)


def detect_decimal_mark(table: RawTable, name: str, text: pd.Series) -> str:
    """Return "." or ",", inferred from the column or, failing that, from the rest of the file.

    Raises:
        InputError: A cell such as 1,234 is ambiguous, and no other cell resolves it.
    """
    punctuated = text[text.str.contains("[.,]").fillna(False).astype(bool)]
    is_match = {
        decimal_mark: match_numbers(punctuated, decimal_mark) for decimal_mark in NUMBER_PATTERNS
    }
    evidence_counts = {
        ".": (is_match["."] & ~is_match[","]).sum(),
        ",": (is_match[","] & ~is_match["."]).sum(),
    }
    ambiguous = punctuated[is_match["."] & is_match[","]]
    if any(evidence_counts.values()) or ambiguous.empty:
        return max(evidence_counts, key=evidence_counts.__getitem__)
    if table.delimiter == "," and not ambiguous.str.contains(",").any():
        return "."
    sample = pd.Series(table.sample_cells, dtype="string[pyarrow]")
    matches_point, matches_comma = match_numbers(sample, "."), match_numbers(sample, ",")
    is_exclusive_match = {".": matches_point & ~matches_comma, ",": matches_comma & ~matches_point}
    candidates = [
        decimal_mark
        for decimal_mark in is_exclusive_match
        if is_exclusive_match[decimal_mark].any()
    ]
    if not candidates and table.delimiter != ";" and not ambiguous.str.contains(",").any():
        return "."
    if len(candidates) != 1:
        problem = (
            f"'{ambiguous.iloc[0]}' may hold a decimal mark or a thousands separator. "
            "Save plain numbers, such as 1234.5."
        )
        raise table.build_cell_error(ambiguous.index[0], name, problem)
    return candidates[0]


def reject_value_labels(table: RawTable, name: str) -> None:
    """Raise `InputError` if a numeric column has a labelled code, such as 99 = unknown."""
    for code, label in reversed(get_used_labels(table, name).items()):
        if label:
            problem = (
                f"{code:.15g} has the value label '{label}', so it may not be a measurement. If it "
                f"means missing, give --missing {shlex.quote(label)}. Otherwise remove the "
                "column's labels or, for a category, label every code."
            )
            raise table.build_cell_error((table.frame[name] == code).idxmax(), name, problem)


def build_level_names(labels: dict[Any, str]) -> dict[Any, str]:
    """Map each code to its label. A duplicate label includes the code; no label gives the code."""
    label_counts, names = Counter(labels.values()), {}
    for code, label in labels.items():
        code_text = normalize_text(code) if isinstance(code, str) else f"{code:.15g}"
        names[code] = (
            f"{label} ({code_text})" if label and label_counts[label] > 1 else label or code_text
        )
    return names


def check_level_count(table: RawTable, name: str, count: int) -> None:
    """Raise `InputError` if `count` exceeds the limit on the number of levels."""
    if count > limits.MAX_LEVELS:
        problem = f"'{name}' has {count:,} levels; the limit is {limits.MAX_LEVELS}."
        raise InputError(f"{table.source}: {problem}")


def parse_numbers(table: RawTable, name: str, text: pd.Series | None = None) -> pd.Series:
    """Parse column `name` as floats, with NaN for a missing cell.

    `text` is the column's `get_display_text`, if the caller has computed it.
    """
    cells = table.frame[name]
    if has_numeric_dtype(cells):
        reject_value_labels(table, name)
        values = pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index)
        values = values.mask(is_coded_missing(table, name))
    else:
        text = get_display_text(table, name) if text is None else text
        decimal_mark = detect_decimal_mark(table, name, text)
        if not (invalid := text[text.notna() & ~match_numbers(text, decimal_mark)]).empty:
            hint = "Correct it, or leave the cell empty."
            if any(
                match_numbers(invalid.iloc[:1], other_decimal_mark).any()
                for other_decimal_mark in NUMBER_PATTERNS
            ):
                hint = f"Other rows have '{decimal_mark}' as the decimal mark."
            elif invalid.iloc[0].startswith("<"):
                hint = "Correct it, or give --censoring left if it is a response below a limit."
            problem = f"'{invalid.iloc[0][:40]}' is not a number. {hint}"
            raise table.build_cell_error(invalid.index[0], name, problem)
        ungrouped = text.str.replace(NUMBER_PATTERNS[decimal_mark][1], "", regex=True)
        parsed = ungrouped.str.replace(",", ".").str.lstrip("+").astype("float64[pyarrow]")
        values = pd.Series(parsed.to_numpy(float, na_value=np.nan), cells.index)
    values = values.mask(values.isin(parse_numeric_markers(table.missing_markers)))
    if not (out_of_range := values[values.abs() > 1e150]).empty:
        raise table.build_cell_error(
            out_of_range.index[0], name, f"{out_of_range.iloc[0]:g} is not a usable number."
        )
    return values


def is_logical(table: RawTable, name: str, values: pd.Series) -> bool:
    """Whether the parsed `values` of column `name` were booleans, or the words true and false."""
    if values.dtype != float or not values.dropna().isin((0, 1)).all():
        return False
    return bool(get_display_text(table, name).dropna().str.lower().isin(BOOLEAN_CODES).all())


def parse_covariate(table: RawTable, name: str, force_categorical: bool = False) -> pd.Series:
    """Parse column `name` as floats, or as a categorical whose first level is the baseline.

    The column is numeric if any cell is a number, unless every code has a value label. With
    `force_categorical`, a column that does not consist of plain numbers becomes categorical.
    """
    cells = table.frame[name]
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.mask(get_display_text(table, name).isna())
    labels = get_used_labels(table, name)
    if labels and (force_categorical or all(labels.values()) or not has_numeric_dtype(cells)):
        check_level_count(table, name, len(labels))
        in_code_order = list(dict.fromkeys(build_level_names(labels).values()))
        return get_display_text(table, name).astype(pd.CategoricalDtype(in_code_order))
    if has_numeric_dtype(cells):
        return parse_numbers(table, name)
    text = get_display_text(table, name)
    levels = text.dropna().drop_duplicates()
    if levels.str.lower().isin(BOOLEAN_CODES).all():
        return text.str.lower().map({"true": 1.0, "false": 0.0}, na_action="ignore").astype(float)
    is_number_like = levels.str.match("[^A-Za-z0-9]{0,2}[0-9]").sum() > MAX_NUMBER_LIKE_LEVELS
    without_units = levels.str.strip("%$€£¥ ")
    if is_number_like or any(
        match_numbers(without_units, decimal_mark).any() for decimal_mark in NUMBER_PATTERNS
    ):
        try:
            return parse_numbers(table, name, text)
        except InputError as error:
            if not force_categorical:
                hint = f" If these are categories, write C({name}) in --formula."
                raise InputError(f"{error}{hint * (len(levels) <= limits.MAX_LEVELS)}") from None
    check_level_count(table, name, len(levels))
    text = text.map({level: normalize_text(level) for level in levels}).astype("string[pyarrow]")
    levels = text.dropna().drop_duplicates()
    folded = levels.str.lower().str.rstrip(".,;")
    if not (duplicates := levels[folded.duplicated()]).empty:
        other = levels[folded == folded[duplicates.index[0]]].iloc[0]
        problem = (
            f"'{duplicates.iloc[0]}' and '{other}' differ only in letter case or final "
            "punctuation. Use one spelling, or clearly different names."
        )
        raise table.build_cell_error(duplicates.index[0], name, problem)
    return text.astype(pd.CategoricalDtype(sorted(levels, key=str.casefold)))


def normalize_code(text: str) -> str:
    """Return a canonical form of a code, which is the same for TRUE, true, 1 and 1.0."""
    code = text.strip().casefold()
    if re.fullmatch(r"[-+]?[0-9]+([.,][0-9]*)?", code):
        return f"{float(code.replace(',', '.')):.15g}"
    return BOOLEAN_CODES.get(code, code)
