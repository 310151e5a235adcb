"""Solving for each estimator and each combination of the other factors, and writing the results."""

import math
import time
from pathlib import Path
from typing import Any, NamedTuple

from censorsim._utils import console
from censorsim._utils.files import encode_csv
from censorsim.components.estimator import Estimator
from censorsim.config.factor_grid import Factors
from censorsim.errors import (
    CensorsimError,
    InputError,
    format_count,
    format_list,
    format_suggestion,
)
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.run import run_study
from censorsim.metrics.results import Results
from censorsim.solving import root_search
from censorsim.solving.case import Case
from censorsim.solving.request import SolveRequest
from censorsim.solving.root_search import Outcome, Point, Problem
from censorsim.storage.manifest import MANIFEST_NAME
from censorsim.storage.outputs import Outputs

RUNS_DIRECTORY = "runs"  # The results directory that holds the fits of every round.
FILE_NAMES = ("solution.csv", "curve.csv", "figures/solution.png", "figures/solution.pdf")
QUIET_SECONDS = 5.0  # After this, a search prints each round.
SOLUTION_COLUMNS = ("estimator", "solution", "lower", "upper", "replicates")
CURVE_COLUMNS = ("estimator", "value", "mcse", "replicates")


def select_term(request: SolveRequest, terms: set[str], estimator: str) -> str:
    """Return the requested term among the `terms` that have the measure, or the only slope."""
    if terms == {""} and request.term:
        raise InputError(f"term: {request.measure} is a measure of the whole fit. Leave it out.")
    if request.term and terms and request.term not in terms:
        hint = format_suggestion(request.term, sorted(terms))
        raise InputError(f"term: {estimator} has no {request.measure} for '{request.term}'. {hint}")
    candidates = sorted(terms - {"intercept"} or terms)
    if not request.term and len(candidates) > 1:
        raise InputError(
            f"term: {request.measure} has several. Choose from: {', '.join(candidates)}."
        )
    return request.term or "".join(candidates)


def read_points(request: SolveRequest, results: Results, replicates: int) -> list[Point]:
    """Return the measure of the last estimator in each scenario of `results`."""
    manifest, index = results.manifest, len(results.manifest.estimators) - 1
    rows = [
        r for r in results.summary.rows if (r.cell.estimator, r.measure) == (index, request.measure)
    ]
    term = select_term(request, {row.term for row in rows}, manifest.estimators[index].name)
    by_scenario = {r.cell.scenario: (r.value, r.mcse, r.replicates) for r in rows if r.term == term}
    return [
        Point(
            record.factors[request.factor], *by_scenario.get(k, (math.nan, math.nan, 0)), replicates
        )
        for k, record in enumerate(manifest.scenarios)
    ]


def solve_case(
    request: SolveRequest,
    output_directory: Path,
    workers: WorkerPool,
    factors: Factors,
    estimator: Estimator,
) -> Case:
    """Run the search for one estimator and one combination of the other factors."""
    (low, high), start_time = request.between, time.monotonic()
    if is_integer := request.requires_integers(factors, estimator):
        low, high = math.ceil(low), math.floor(high)
        if low >= high:
            raise InputError(
                f"between: the range holds under two whole values of {request.factor}."
            )
    problem = Problem(
        request.target, low, high, request.precision, is_integer, request.is_proportion
    )

    def simulate(values: list[float], replicates: int) -> list[Point]:
        study = request.build_study(factors, estimator, values, replicates)
        if time.monotonic() - start_time > QUIET_SECONDS:
            listing = format_list([f"{value:g}" for value in values])
            console.print_notice(f"{replicates:,} replicates at {request.factor} = {listing}.")
        with console.suppress_output():
            results = run_study(study, output_directory / RUNS_DIRECTORY, workers)
        if results.missing:
            raise CensorsimError(" ".join(results.describe_transient_failures()))
        return read_points(request, results, replicates)

    return Case(factors, estimator.name, problem, root_search.find_root(problem, simulate))


def describe_case(request: SolveRequest, case: Case) -> str:
    """Return why `case` has no solution or that some of its fits were left out, or else ""."""
    factor, measure, (outcome, points, *_) = request.factor, request.measure, case.solution
    format_value = "{:.1%}".format if factor == "censoring" else "{:g}".format
    span = f"{factor} from {format_value(case.problem.low)} to {format_value(case.problem.high)}"
    known = [point for point in points if math.isfinite(point.estimate)]
    values = [f"{point.estimate:.3g} at {format_value(point.value)}" for point in known]
    if outcome == Outcome.SOLVED:
        nearest = min(points, key=lambda point: abs(point.value - case.solution.root))
        if nearest.used_count == nearest.replicate_count:
            return ""
        proportion = 1 - nearest.used_count / nearest.replicate_count
        return f"{case.label}: near the solution, {proportion:.1%} of the fits gave no {measure}."
    if outcome == Outcome.NO_VALUES:
        return f"{case.label}: the fits give no {measure} for {span}. Check its name."
    if outcome == Outcome.NOT_MONOTONE:
        reason = f"is not monotone for {span}: it is {', '.join(values)}. Narrow the range"
    elif outcome == Outcome.OUT_OF_RANGE:
        ends = f"{values[0]} and {values[-1]}"
        reason = f"does not reach {request.target:g} for {span}: it is {ends}. Move the range"
    else:
        count = format_count(sum(point.replicate_count for point in points), "replicate")
        reason = f"changes too little with {factor} near {request.target:g} to be solved in {count}"
    return f"{case.label}: {measure} {reason}."


class SolveResult(NamedTuple):
    """The table of solution.csv, and the notes on its rows."""

    header: list[str]
    rows: list[list[Any]]
    notes: list[str]
    is_complete: bool  # Whether every row has a solution.

    def format_table(self) -> str:
        """Return the table as text, without the factors that have no value."""
        columns = [
            column
            for column in zip(self.header, *self.rows, strict=True)
            if any(value is not None for value in column[1:])
        ]

        def format_cell(value: Any) -> str:
            return (
                ("–" if math.isnan(value) else f"{value:.4g}")
                if isinstance(value, float)
                else str(value)
            )

        header, *rows = ([*map(format_cell, row)] for row in zip(*columns, strict=True))
        return console.format_listing(header, rows, right=len(SOLUTION_COLUMNS) - 1)


def solve_study(request: SolveRequest, output_directory: Path, workers: WorkerPool) -> SolveResult:
    """Solve every case, and write the outputs. Fits that are already stored are reused.

    Raises:
        InputError: If no case has a solution, or `output_directory` holds a study's results.
    """
    if (output_directory / MANIFEST_NAME).exists():
        raise InputError(f"{output_directory} holds a study's results. Give another directory.")
    command = f"censorsim solve {request.study.document.path.name} --for {request.factor}"
    outputs = Outputs(output_directory, {"command": command}, [request.study.document.path])
    outputs.check_replaceable(FILE_NAMES)
    combinations, estimators = request.list_combinations(), request.study.config.estimators
    cases: list[Case] = []
    for factors in combinations:
        for estimator in estimators:
            cases.append(case := solve_case(request, output_directory, workers, factors, estimator))
            if (count := len(combinations) * len(estimators)) > 1:
                console.print_notice(f"Searched {len(cases)} of {count}: {case.label}.")
    notes = [note for case in cases if (note := describe_case(request, case))]
    is_solved = [case.solution.outcome == Outcome.SOLVED for case in cases]
    if not any(is_solved):
        raise InputError(notes[0] if len(notes) == 1 else f"No case has a solution. {notes[0]}")
    from censorsim.solving.figure import render_solution_figure

    names, rows = list(combinations[0]), [case.build_row() for case in cases]
    curve_rows = [
        [*case.factors.values(), p.value, case.estimator, p.estimate, p.mcse, p.used_count]
        for case in cases
        for p in case.solution.points
    ]
    header, figure = [*names, *SOLUTION_COLUMNS], render_solution_figure(request, cases)
    tables = (
        encode_csv(header, rows),
        encode_csv([*names, request.factor, *CURVE_COLUMNS], curve_rows),
    )
    outputs.write_files(dict(zip(FILE_NAMES, (*tables, figure.png, figure.pdf), strict=True)))
    return SolveResult(header, rows, notes, all(is_solved))
