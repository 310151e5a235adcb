"""Reading the file of `covariates.resample` with the readers and formulas of `fit`."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from censorsim._utils.files import compute_digest
from censorsim.analysis import missing_values
from censorsim.analysis.design_matrix import DesignSpec
from censorsim.analysis.request import CovariateRequest, format_level_pairs
from censorsim.analysis.subgroup import select_rows
from censorsim.config.factor_grid import DesignError
from censorsim.config.resampling import RESAMPLE, Resample, ResampledTable
from censorsim.data.arrays import Array
from censorsim.errors import InputError, format_count
from censorsim.io import column_types
from censorsim.io.readers import read_raw_table
from censorsim.plugins.fingerprints import Fingerprints, hash_file

OPTION_PATTERN = re.compile(r"(?<![\w-])--(formula|where|baseline|missing|keep-level|encoding)\b")
KEEP_LEVEL_PATTERN = re.compile(r"--keep-level '?([^=]+)=(.+?)'?\.(?= |$)")


def replace_options(message: str) -> str:
    """Return a `message` of `fit` with each option written as its key under `resample`."""
    message = KEEP_LEVEL_PATTERN.sub(r'`keep_level: {\1: "\2"}`.', message)
    return OPTION_PATTERN.sub(lambda match: f"`{match[1].replace('-', '_')}`", message)


def read_terms(
    path: Path, request: CovariateRequest
) -> tuple[dict[str, Array], DesignSpec, list[str]]:
    """Return the design matrix of the complete rows, its specification, and notes on the rows.

    Raises:
        InputError: If the file or an option is invalid, or no row is complete.
    """
    if not request.terms:
        raise InputError("--formula: it has no term. Name a column, as in 'age + sex'.")
    full_table = read_raw_table(path, request.input_columns, request.read_options)
    table, notes = select_rows(full_table, request)
    frame = pd.DataFrame(
        {
            name: column_types.parse_covariate(table, name, name in request.categorical_columns)
            for name in request.covariates
        }
    )
    markers = [
        note for name in frame for note in missing_values.describe_markers(table, name, frame[name])
    ]
    complete, counts = frame.dropna(), missing_values.format_missing_counts(frame)
    missing_values.require_complete_row(table, complete, counts)
    if dropped_count := len(frame) - len(complete):
        used_rows = format_count(len(complete), "row")
        notes.append(f"{used_rows} used, {dropped_count:,} left out for missing cells ({counts}).")
    with missing_values.append_to_errors(markers):
        spec = DesignSpec.fit(request.terms, request.baseline_levels, table, frame)
    matrix = spec.build_matrix(spec.evaluate_variables(table, complete), len(complete))
    for name, values in matrix.items():
        if name != "intercept" and not np.ptp(values):
            raise InputError(f"--formula: '{name}' is constant in the rows used. Leave it out.")
    return matrix, spec, [*notes, *markers, *table.notes]


def read_resampled_table(resample: Resample, study_directory: Path) -> ResampledTable:
    """Read the file of `resample`, whose path is relative to `study_directory`.

    Raises:
        DesignError: If the file or an option is invalid.
    """
    request = CovariateRequest(
        linear=(),
        formula=resample.formula,
        baselines=format_level_pairs(resample.baseline),
        where=resample.where,
        missing=tuple(resample.missing),
        keep_level=format_level_pairs(resample.keep_level),
        encoding=resample.encoding,
    )
    path, fingerprints = study_directory / resample.file, Fingerprints(study_directory)
    if not os.path.isfile(path):  # noqa: PTH113  # Unlike pathlib, it never raises OSError.
        raise DesignError((*RESAMPLE, "file"), f"there is no file {str(path)[:400]}.")
    fingerprint = hash_file(path)  # Before reading, so that a run detects a concurrent change.
    try:
        matrix, spec, notes = read_terms(path, request)
    except InputError as error:
        match = OPTION_PATTERN.match(message := str(error))
        key_path = (*RESAMPLE, match[1].replace("-", "_")) if match else RESAMPLE
        message = message.removeprefix(f"{match[0]}: ") if match else message
        raise DesignError(key_path, replace_options(message)) from None
    groups = spec.group_columns(list(matrix))
    name = fingerprints.build_file_dependency_name(fingerprints.study_directory / resample.file)
    return ResampledTable(
        digest=compute_digest(fingerprint, resample.model_dump(exclude={"file"})),
        terms={term: np.ascontiguousarray(matrix[term]) for term in list(matrix)[1:]},
        groups=groups,
        source_columns={
            term: {column for variable in variables for column in variable.columns}
            for variables, terms in zip(spec.terms, groups.values(), strict=True)
            for term in terms
        },
        dependencies={name: fingerprint},
        notices=tuple(f"{resample.file}: {replace_options(note)}" for note in notes),
    )
