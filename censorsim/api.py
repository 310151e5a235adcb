"""The Python entry points. They return data frames, and import the numerics only when called."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from censorsim._utils.console import print_notice, suppress_output
from censorsim.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from censorsim.config.loader import Study
    from censorsim.metrics.results import Results

DEFAULT_PRECISION = "2%"
Location = str | PathLike[str]


def get_default_directory(config: Path) -> Path:
    return Path("results", config.stem)


def get_solve_directory(config: Path) -> Path:
    return Path("results", f"{config.stem}_solve")


def resolve_results_directory(path: Path) -> Path:
    """Return `path` if it is a directory, or the default results directory of that study file."""
    from censorsim.storage.directory import read_manifest
    from censorsim.storage.manifest import MANIFEST_NAME

    if path.is_dir():
        return path
    if not path.is_file():
        raise InputError(f"{path} is not a results directory or a study file: it does not exist.")
    directory = get_default_directory(path)
    if not (directory / MANIFEST_NAME).exists():
        if path.suffix.lower() not in (".yaml", ".yml"):
            raise InputError(f"{path} is not a results directory or a study's YAML file.")
        raise InputError(
            f"{path} has not been run into {directory}. Run it with `censorsim run`, or give the "
            "directory that holds its results."
        )
    source = (directory.resolve() / read_manifest(directory).source).resolve()
    if source != path.resolve():
        raise InputError(
            f"{directory} was made from {source}, not from {path}. Give the results directory."
        )
    return directory


def build_summary_frame(results: "Results") -> "pd.DataFrame":
    import pandas as pd

    header, rows = results.build_summary_table()
    return pd.DataFrame(rows, columns=header)


def prepare_study(
    config: Location | Mapping[str, Any], jobs: int | None, replicates: int | None, seed: int | None
) -> "Study":
    """Validate `jobs`, and return the study in a file or a dict."""
    from censorsim.config.from_python import build_study_from_dict
    from censorsim.config.loader import read_study

    if jobs is not None and jobs < 1:
        raise InputError(f"jobs: {jobs} is not at least 1. Leave it out to use every core.")
    if isinstance(config, Mapping):
        return build_study_from_dict(config, replicates, seed)
    return read_study(Path(config), replicates, seed)


def run(
    config: Location | Mapping[str, Any],
    out: Location | None = None,
    *,
    jobs: int | None = None,
    replicates: int | None = None,
    seed: int | None = None,
    scheduler: str | None = None,
    retry_failed: bool = False,
) -> "pd.DataFrame":
    """Run a study, as `censorsim run` does. Fits that are already stored are reused.

    Args:
        config: The path of a study file, or a dict of its keys. In a dict, `use`, `model` and
            `generate` may be functions.
        out: The results directory. The default is `results/NAME`.
        jobs: The number of worker processes. The default is one for each core.
        replicates: Overrides every replicate count in the study.
        seed: Overrides the study's seed.
        scheduler: The address of a Dask scheduler to run on.
        retry_failed: Whether to refit the stored failures too.

    Returns:
        The rows of `summary.csv`, one for each scenario, estimator, term and measure.

    Raises:
        InputError: If the study or an argument is invalid.
    """
    from censorsim.execution.backends.pool import WorkerPool
    from censorsim.execution.run import run_study
    from censorsim.reporting.output import write_tables

    study = prepare_study(config, jobs, replicates, seed)
    directory = Path(out) if out else get_default_directory(study.document.path)
    with WorkerPool(jobs, scheduler) as workers:
        results = run_study(study, directory, workers, retry_failed)
    write_tables(directory, results)
    if results.missing:
        print_notice(
            " ".join([results.format_partial_notice(), *results.describe_transient_failures()])
        )
    return build_summary_frame(results)


def solve(
    config: Location | Mapping[str, Any],
    factor: str = "n",
    measure: str = "power",
    target: float | str = 0.8,
    *,
    term: str | None = None,
    between: Sequence[float] | str | None = None,
    precision: float | str = DEFAULT_PRECISION,
    out: Location | None = None,
    jobs: int | None = None,
    seed: int | None = None,
    scheduler: str | None = None,
) -> "pd.DataFrame":
    """Find the value of a factor at which a measure meets a target, as `censorsim solve` does.

    Args:
        config: The path of a study file, or a dict of its keys, as for `run`.
        factor: The numeric factor to solve for.
        measure: The measure, which must be monotone in the factor over `between`.
        target: The value that the measure should have, as a number or a percentage such as "80%".
        term: The measure's term, if the study has several.
        between: The range to search. The default is that of the study's values.
        precision: The half-width of the solution's 95% interval, relative to the solution.
        out: The directory for the fits and the outputs. The default is `results/NAME_solve`.
        jobs: The number of worker processes. The default is one for each core.
        seed: Overrides the study's seed.
        scheduler: The address of a Dask scheduler to run on.

    Returns:
        The rows of `solution.csv`, one for each estimator and combination of the other factors.

    Raises:
        InputError: If the study or an argument is invalid, or no row has a solution.
    """
    import pandas as pd

    from censorsim.execution.backends.pool import WorkerPool
    from censorsim.solving.command import solve_study
    from censorsim.solving.request import SolveRequest

    study = prepare_study(config, jobs, None, seed)
    request = SolveRequest.from_options(study, factor, measure, target, term, between, precision)
    directory = Path(out) if out else get_solve_directory(study.document.path)
    with WorkerPool(jobs, scheduler) as workers:
        result = solve_study(request, directory, workers)
    for note in result.notes:
        print_notice(note)
    return pd.DataFrame(result.rows, columns=result.header)


def load(directory: Location, what: Literal["fits", "summary"] = "fits") -> "pd.DataFrame":
    """Read stored results, without fitting anything.

    Args:
        directory: A results directory, or a study file that was run into its default directory.
        what: "fits" for one row per scenario, replicate, estimator and term, as `censorsim export`
            writes them, or "summary" for the rows of `summary.csv`.

    Raises:
        InputError: If `directory` holds no results.
    """
    import pyarrow as pa

    from censorsim.metrics.results import open_results
    from censorsim.reporting.export import iter_fit_tables

    if what not in ("fits", "summary"):
        raise InputError(f"what: '{what}' is not known. Choose from: fits, summary.")
    results = open_results(resolve_results_directory(Path(directory)), measures=what == "summary")
    if results.missing:
        print_notice(results.format_partial_notice())
    if what == "summary":
        return build_summary_frame(results)
    return pa.concat_tables(iter_fit_tables(results)).to_pandas()


def fit(
    data: "pd.DataFrame | Location",
    time: str | None = None,
    event: str | None = None,
    *,
    event_value: Any = None,
    censoring: str | None = None,
    upper: str | None = None,
    entry: str | None = None,
    cluster: str | None = None,
    weights: str | None = None,
    linear: str | Sequence[str] = (),
    formula: str | None = None,
    baseline: Mapping[str, Any] | str | Sequence[str] = (),
    where: str | None = None,
    since: str | None = None,
    missing: Any = (),
    keep_level: Mapping[str, Any] | str | Sequence[str] = (),
    encoding: str | None = None,
    predict: "pd.DataFrame | Location | None" = None,
    at: float | str | Sequence[float] | None = None,
    smooth: str | Sequence[str] | None = None,
    strata: str | Sequence[str] = (),
    log: bool = False,
    estimators: str | Sequence[str | dict[str, Any]] | None = None,
    largest: str = "event",
    out: Location | None = None,
    verbose: bool = False,
) -> "pd.DataFrame":
    """Fit estimators to a real data set, as `censorsim fit` does.

    Args:
        data: A data frame, or the path of a data file.
        time: The column of observed times, or of lower bounds if `upper` is given.
        event: The column that marks events. Times written as `6+` need none.
        event_value: The value, or a list of values, that marks an event, if not 1 or true.
        censoring: The side that is censored: "right" (the default), "left" or "none".
        upper: The column of upper bounds, for interval censoring. A missing bound is open.
        entry: The column of the times from which the rows are at risk.
        cluster: The column that identifies groups of dependent rows.
        weights: The column of frequency weights. A weight of 0 leaves the row out.
        linear: The covariates. A text column becomes indicators.
        formula: An R formula, in place of `linear`. A left side such as `Surv(time, status)`
            replaces `time` and `event`.
        baseline: The reference level of each category, by column.
        where: A condition that selects the rows to use.
        since: A column of start dates. The time is then the days from there to `time`.
        missing: Further markers of a missing cell.
        keep_level: Levels such as "NA" that are not missing, by column.
        encoding: The file's encoding, if it is not UTF-8.
        predict: New rows to predict, as a data frame or a path.
        at: Times in the units of the data. Each gets a cross-validated Brier score in `fits`,
            and a survival probability in `predictions`, which also gains the median time.
        smooth: The covariates that each have a smooth effect.
        strata: The columns whose combinations each have a baseline hazard in a Cox model.
        log: Whether to model the natural logarithm of the time.
        estimators: Names or dicts of keys, as in a study. The default is Buckley–James, a
            likelihood with `upper` or `entry`, or `cox` with `strata`.
        largest: Whether a censored largest time counts as an "event" or as "censored".
        out: The directory for tables, figures and the report. Without it nothing is written.
        verbose: Whether to print what was read, and the tables.

    Returns:
        The rows of `coefficients.csv`. The attributes `fits`, `fitted`, `curves`, `predictions`
        and `proportional_hazards` hold the other tables, or None. `account` describes what was
        read, and `notes` lists any cautions.

    Raises:
        InputError: If the data or an argument is invalid, or an estimator cannot be fitted.
    """
    from inspect import signature

    from censorsim.analysis.command import fit_data
    from censorsim.analysis.parameter_names import name_parameters_in_errors
    from censorsim.analysis.request import FitRequest
    from censorsim.analysis.result_frame import CoefficientFrame

    with name_parameters_in_errors(signature(fit).parameters):
        request = FitRequest.from_options(
            time=time,
            event=event,
            event_value=event_value,
            censoring=censoring,
            upper=upper,
            entry=entry,
            cluster=cluster,
            weights=weights,
            linear=linear,
            formula=formula,
            baseline=baseline,
            where=where,
            since=since,
            missing=missing,
            keep_level=keep_level,
            encoding=encoding,
            predict=predict,
            at=at,
            smooth=smooth,
            strata=strata,
            log=log,
            estimators=estimators,
            largest=largest,
        )
        with suppress_output(not verbose):
            result = fit_data(data, request, Path(out) if out else None, print if verbose else None)
    return CoefficientFrame.from_result(result)
