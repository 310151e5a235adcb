"""Reading a data file with the library for its format, which its suffix identifies."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from censorsim import limits
from censorsim._utils.files import decode_text, read_bytes, read_stream
from censorsim.errors import InputError
from censorsim.io import table_detection
from censorsim.io.raw_table import RawTable, ReadOptions, from_frame, locate_columns

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PYREADSTAT_READERS = {  # Stata, SPSS and SAS, with pyreadstat's function for each.
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
# Display formats that mark a number as a date or a timestamp. pyreadstat knows only the commonest.
DATE_FORMAT = re.compile(
    r"%-?t?d.*"  # Stata.
    r"|(?:[AEJS]?DATE|WORDDAT[EX]|WEEKDAT[EX]|(?:DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|JULIAN|MONYY"
    r"|(?:[BE]|IS)8601DA|NLDATE[LMSW]?|EURDF(?:DD|DE|WDX|WKX))[0-9.]*"  # SAS and SPSS.
)
DATETIME_FORMAT = re.compile(
    r"%-?t[cC].*"
    r"|(?:DATETIME|DATEAMPM|MDYAMPM|YMDHMS|DTDATE|DTWKDATX|(?:[BE]|IS)8601D[NTXZ]|NLDATM[LMSW]?"
    r"|EURDFDT)[0-9.]*"
)
ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh"}  # By the name of Python's codec.
ENCODING_HINT = (
    "Correct that line, or name the file's encoding with --encoding. Excel's plain CSV is cp1252 "
    "in Western Europe and the Americas."
)
R_EXPORTS = {
    ".rds": 'write.csv(readRDS(FILE), "data.csv")',
    ".rdata": 'write.csv(get(load(FILE)), "data.csv")',
    ".rda": 'write.csv(get(load(FILE)), "data.csv")',
}


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a compression suffix: colon.csv for colon.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in (*DECOMPRESSORS, ".zip") else path


@contextmanager
def convert_read_errors(path: Path, suffix: str) -> Iterator[None]:
    """Convert any exception from a file format's library to an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each format's library has its own exception types.
        raise InputError(f"{path}: not a readable {suffix} file: {error}") from None


def get_single_member(path: Path, archive: zipfile.ZipFile) -> str:
    """Return the name of the only file in `archive`, ignoring directories and hidden files.

    macOS adds hidden files to the archives that it creates.
    """
    names = [
        name for name in archive.namelist() if not name.endswith("/") and Path(name).name[:1] != "."
    ]
    if len(names) != 1:
        raise InputError(f"{path}: holds {len(names):,} files. Extract it, and pass the data file.")
    return names[0]


def read_decompressed(path: Path) -> tuple[bytes, str]:
    """Return the decompressed content of `path` and the suffix that identifies its format."""
    content, suffix = read_bytes(path, limits.MAX_DATA_BYTES), path.suffix.lower()
    with convert_read_errors(path, suffix):
        if suffix == ".zip":
            archive = zipfile.ZipFile(io.BytesIO(content))
            stream = archive.open(name := get_single_member(path, archive))
        elif suffix in DECOMPRESSORS:
            stream, name = DECOMPRESSORS[suffix](io.BytesIO(content)), path.stem
        else:
            return content, suffix
        with stream:
            content = read_stream(stream, limits.MAX_DATA_BYTES, f"{path}, once unpacked")
    return content, Path(name).suffix.lower()


def get_codec_name(encoding: str) -> str:
    """Return Python's canonical name for the value of `--encoding`."""
    try:
        "".encode(encoding)  # Unlike codecs.lookup, it rejects binary codecs such as base64.
    except (LookupError, ValueError):
        hint = "Some that are: utf-8, cp1252, latin-1, cp1251, cp1254, gbk, shift_jis."
        raise InputError(f"--encoding: '{encoding}' is not known. {hint}") from None
    return codecs.lookup(encoding).name


def select_formats(pattern: re.Pattern[str], formats: Iterable[str | None]) -> list[str]:
    """Return the display formats that match `pattern`."""
    return [name for name in formats if name and pattern.fullmatch(name)]


def find_sas_catalogue(path: Path) -> Path | None:
    """Return the SAS catalogue that stores the value labels of `path`, or None."""
    candidates = (
        strip_compression_suffix(path).with_suffix(".sas7bcat"),
        path.with_name("formats.sas7bcat"),
    )
    return next((file for file in candidates if file.is_file()), None)


def read_labelled(
    path: Path, content: bytes, suffix: str, names: Sequence[str], encoding: str | None
) -> RawTable:
    """Read the columns `names` of a Stata, SPSS or SAS file, with value and variable labels.

    pyreadstat returns NaN for SPSS's user-missing values, and for .a to .z.
    """
    import pyreadstat

    if encoding:  # ReadStat passes the name to iconv.
        encoding = ICONV_NAMES.get(encoding, encoding).replace("_", "-")
    read = partial(getattr(pyreadstat, PYREADSTAT_READERS[suffix]), encoding=encoding)
    with convert_read_errors(path, suffix):
        metadata = read(io.BytesIO(content), metadataonly=True)[1]
        header, formats = metadata.column_names, metadata.original_variable_types.values()
        columns = [header[index] for index in locate_columns(str(path), header, names)]
        frame, frame_metadata = read(
            io.BytesIO(content),
            usecols=columns,
            extra_date_formats=select_formats(DATE_FORMAT, formats),
            extra_datetime_formats=select_formats(DATETIME_FORMAT, formats),
        )
    label_sets = frame_metadata.value_labels
    if suffix == ".sas7bdat" and (catalogue := find_sas_catalogue(path)):
        with convert_read_errors(catalogue, catalogue.suffix):
            label_sets = pyreadstat.read_sas7bcat(catalogue, encoding=encoding)[1].value_labels
    labels = {
        name: label_sets.get(frame_metadata.variable_to_label.get(column), {})
        for name, column in zip(names, columns, strict=True)
    }
    descriptions = {
        name: frame_metadata.column_names_to_labels.get(column) or ""
        for name, column in zip(names, columns, strict=True)
    }
    frame = frame.infer_objects()  # Stata's integers have dtype object if some are missing.
    for column in frame.select_dtypes(float):
        if (
            frame_metadata.readstat_variable_types[column] == "float"
        ):  # The library casts it to float64.
            frame[column] = frame[column].astype("float32")
    table = from_frame(frame, names, str(path))
    return replace(table, labels=labels, descriptions=descriptions, header=header)


def read_file(path: Path, names: Sequence[str], encoding: str | None) -> RawTable:
    """Read the columns `names` from a file in any supported format."""
    encoding = get_codec_name(encoding) if encoding else None
    content, suffix = read_decompressed(path)
    if suffix in R_EXPORTS:
        export = R_EXPORTS[suffix].replace("FILE", repr(path.name))
        raise InputError(f"{path}: R's own files are not read. In R, export it with {export}.")
    if suffix in PYREADSTAT_READERS:
        return read_labelled(path, content, suffix, names, encoding)
    if suffix in (".parquet", ".pq"):
        with convert_read_errors(path, suffix):
            frame = pd.read_parquet(io.BytesIO(content))
        frame = frame.reset_index() if any(frame.index.names) else frame
        return from_frame(frame, names, str(path))
    if suffix in WORKBOOK_SUFFIXES:
        with convert_read_errors(path, suffix):
            sheets = table_detection.read_workbook(content, suffix)
        return table_detection.parse_workbook(str(path), sheets, names)
    text = decode_text(content, path, ENCODING_HINT, encoding or "utf-8")
    return table_detection.parse_text(str(path), text, names)


def read_raw_table(
    source: pd.DataFrame | str | PathLike[str],
    names: Sequence[str],
    options: ReadOptions,
    frame_name: str = "The data frame",
) -> RawTable:
    """Read the columns `names` from a data frame or a file.

    Args:
        source: A data frame or a path.
        names: The columns to read.
        options: The encoding and the missing-value markers.
        frame_name: How error messages refer to `source` if it is a data frame.
    """
    if isinstance(source, pd.DataFrame):
        table = from_frame(source, names, frame_name)
    else:
        table = read_file(Path(source), names, options.encoding)
    return replace(table, missing_markers=options.missing_markers, kept_levels=options.kept_levels)
