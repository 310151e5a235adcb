"""The `fit` command: read the data, fit the estimators, then print and write the results."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from censorsim._utils import console
from censorsim._utils.files import encode_csv
from censorsim._utils.forking import preload_modules
from censorsim.analysis.dataset import build_dataset
from censorsim.analysis.figure_data import FigureData, collect_figure_data, list_figure_files
from censorsim.analysis.fitting import run_analyses
from censorsim.analysis.prediction_rows import read_prediction_table
from censorsim.analysis.request import FitRequest, split_column_lists
from censorsim.analysis.result import FitResult
from censorsim.analysis.tables import build_result_tables, describe_methods
from censorsim.errors import InputError
from censorsim.execution.backends.pool import WorkerPool, count_usable_cores
from censorsim.execution.compilation import compile_missing_kernels
from censorsim.io.raw_table import RawTable, ReadOptions
from censorsim.io.readers import read_raw_table
from censorsim.kernels.catalog import list_kernels
from censorsim.plugins.r_versions import extract_r_versions
from censorsim.reporting.writers.html import RenderedFigure, render_report_files
from censorsim.reporting.writers.latex import format_latex
from censorsim.reporting.writers.text import format_markdown, format_terminal
from censorsim.storage import manifest
from censorsim.storage.outputs import Outputs, compute_checksum
from censorsim.version import VERSION

OUTPUT_FILES = (
    "coefficients.csv",
    "fits.csv",
    "fitted.csv",
    "tables.md",
    "tables.tex",
    "report.html",
)
FIGURE_MODULES = ("censorsim.analysis.figures", "censorsim.reporting.figures.rendering")


def read_input(
    source: pd.DataFrame | str | PathLike[str], request: FitRequest
) -> tuple[RawTable, FitRequest]:
    """Read the columns of `request`, and return them with the request that names them.

    A value of --smooth that has a comma is a list, unless the header has a column of that name.
    """
    header: list[str] = []
    try:
        table = read_raw_table(source, request.input_columns, request.read_options)
        smooth = split_column_lists(request.smooth_arguments, table.header)
        if smooth == request.smooth:
            return table, request
    except InputError:
        options = ReadOptions(request.encoding, (), {})
        for argument in (argument for argument in request.smooth_arguments if "," in argument):
            with suppress(InputError):
                header += read_raw_table(source, [argument], options).header
        if (smooth := split_column_lists(request.smooth_arguments, header)) == request.smooth:
            raise
    request = replace(request, smooth=smooth)
    return read_raw_table(source, request.input_columns, request.read_options), request


def prepare_outputs(
    output_directory: Path, path: str | None, table: RawTable, request: FitRequest
) -> Outputs:
    """Check that the results can be written to `output_directory`, and return their writer.

    `path` is the data file, or None for a data frame.

    Raises:
        InputError: The directory holds a study, or an input or a user's file would be overwritten.
    """
    if (output_directory / manifest.MANIFEST_NAME).exists():
        raise InputError(
            f"{output_directory} holds a study's results. Choose another directory with --out."
        )
    origin = {
        "command": request.format_command(path or "<data frame>"),
        "data": compute_checksum(pd.util.hash_pandas_object(table.frame).to_numpy().tobytes()),
    }
    inputs = [
        Path(source) for source in (path, request.predict) if isinstance(source, str | PathLike)
    ]
    outputs = Outputs(output_directory, origin, inputs)
    predictions = [] if request.predict is None else ["predictions.csv"]
    has_cox = any(estimator.model_name == "cox" for estimator in request.estimators)
    checks = ["proportional_hazards.csv"] if has_cox else []
    curves = ["curves.csv"] if request.smooth else []
    figures, (_, previous_files) = list_figure_files(request), outputs.read_record()
    outputs.check_replaceable(
        [*OUTPUT_FILES, *predictions, *checks, *curves, *figures, *previous_files]
    )
    return outputs


def render_fit_figures(data: FigureData, jobs: int) -> list[RenderedFigure]:
    """Draw and render the figures of `data`, in up to `jobs` processes."""
    from censorsim.analysis.figures import plan_figures
    from censorsim.reporting.figures.rendering import render_figures

    return render_figures(plan_figures(data), jobs)


def render_files(
    result: FitResult, figures: list[RenderedFigure], path: str | None, origin: dict[str, Any]
) -> dict[str, bytes]:
    """Return the content of each output file, by its path in the output directory."""
    files = {}
    for name, columns in result.build_columns().items():
        column_values = (
            column.tolist() if isinstance(column, np.ndarray) else column
            for column in columns.values()
        )
        files[f"{name}.csv"] = encode_csv(list(columns), zip(*column_values, strict=True))
    title = f"Regression of {result.request.response}" + (f" in {Path(path).name}" if path else "")
    tables, account = build_result_tables(result), result.dataset.account
    files["tables.md"] = format_markdown(title, tables, result.cautions).encode()
    files["tables.tex"] = format_latex(tables).encode()
    return files | render_report_files(
        "fit.html",
        figures,
        title=title,
        methods=describe_methods(result),
        account=account,
        tables=tables,
        notes=result.cautions,
        provenance={
            "command": origin["command"],
            "data checksum": origin["data"],
            "censorsim": VERSION,
            **extract_r_versions(analysis.dependencies for analysis in result.analyses),
        },
    )


def fit_data(
    source: pd.DataFrame | str | PathLike[str],
    request: FitRequest,
    output_directory: Path | None,
    echo: Callable[[str], Any] | None,
    jobs: int | None = None,
    allow_fork: bool = False,
) -> FitResult:
    """Fit the estimators of `request` to one data set.

    Args:
        source: A data frame, or the path of a data file.
        request: The validated options.
        output_directory: Where to write the tables, figures and report. None writes nothing.
        echo: Prints the account of the data and the tables. None prints nothing.
        jobs: The maximum number of cores to compile, fit or draw on. Defaults to the usable cores.
        allow_fork: Whether this process may be forked. A Python caller's must not be.
    """
    if not isinstance(source, pd.DataFrame | str | PathLike):
        raise InputError(f"data: expected a data frame or a path, not {type(source).__name__}.")
    path = None if isinstance(source, pd.DataFrame) else fspath(source)
    table, request = read_input(source, request)
    kernel_names = list_kernels(
        request.estimators, is_simulated=False, response_kinds=request.response_kinds
    )
    with WorkerPool(jobs, allow_fork=allow_fork) as workers:
        compile_missing_kernels(kernel_names, workers)
    jobs = jobs or count_usable_cores()
    figure_jobs = jobs if allow_fork and output_directory else 1
    with preload_modules(FIGURE_MODULES, figure_jobs) as run_task:
        dataset = build_dataset(table, request, read_prediction_table(request))
        outputs = (
            prepare_outputs(output_directory, path, table, request) if output_directory else None
        )
        if echo:
            echo("\n".join(dataset.account))
        result = FitResult(request, dataset, run_analyses(request, dataset, jobs))
        if echo:
            echo("\n" + format_terminal(build_result_tables(result), result.cautions))
        if outputs:
            figures = run_task(
                partial(render_fit_figures, collect_figure_data(result), figure_jobs)
            )
            outputs.write_files(render_files(result, figures, path, outputs.origin))
            console.print_notice(f"The tables, figures and report.html are in {output_directory}.")
    return result
