"""The `replay` command: simulate one replicate again and refit it in this process."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from censorsim._utils.console import format_listing
from censorsim._utils.files import encode_csv
from censorsim._utils.redaction import redact_text
from censorsim.config.loader import Study, load_stored_study
from censorsim.config.scenario import format_scenario_label
from censorsim.config.schema import parse_level
from censorsim.config.validation.study import describe_missing_code_file
from censorsim.data.arrays import add_term_axis
from censorsim.data.sample import Sample
from censorsim.errors import InputError, format_suggestion
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.entry_points import execute_task
from censorsim.execution.plan import make_plan
from censorsim.execution.task_runner import simulate_batches
from censorsim.metrics.mean_scores import mask_mean_scores
from censorsim.plugins.fingerprints import Fingerprints
from censorsim.plugins.in_process import InProcessSupervisor
from censorsim.storage.columns import LIST_COLUMNS
from censorsim.storage.directory import read_manifest
from censorsim.storage.manifest import Cell, Manifest
from censorsim.storage.outputs import open_output_file
from censorsim.storage.reader import Store

Echo = Callable[[str], Any]


def find_scenario(manifest: Manifest, where: str) -> int:
    """Return the index of the scenario that `where` selects, as in "n=50,censoring=0.3".

    Raises:
        InputError: Unless exactly one combination of factor values matches.
    """
    levels, requested = manifest.levels, {}
    for part in filter(str.strip, re.split(r",(?=[^,]*=)", where.strip(", "))):
        name, _, value_text = (side.strip() for side in part.partition("="))
        name = "censoring" if name == "level" and name not in levels else name
        if name not in levels:
            raise InputError(
                f"--where: '{name}' is not a factor. {format_suggestion(name, levels)}"
            )
        if not value_text or (value := parse_level(value_text, levels[name])) not in levels[name]:
            raise InputError(f"--where: {name} is one of {', '.join(map(str, levels[name]))}.")
        requested[name] = value
    candidates = {index: s.factors for index, s in enumerate(manifest.scenarios)}
    if not (
        candidates := {
            index: factors
            for index, factors in candidates.items()
            if requested.items() <= factors.items()
        }
    ):
        raise InputError(f"--where: no scenario has {format_scenario_label(requested)}.")
    if ambiguous_factors := [
        name for name in levels if len({factors[name] for factors in candidates.values()}) > 1
    ]:
        example = format_scenario_label(candidates[min(candidates)])
        raise InputError(f"--where must give {' and '.join(ambiguous_factors)}, as in {example}.")
    return min(candidates)


def restore_study(output_directory: Path, manifest: Manifest) -> Study:
    """Rebuild the study from `manifest`.

    User code is looked up beside the study file, or in the working directory if that file is no
    longer at its recorded path.
    """
    path = (output_directory.resolve() / manifest.source).resolve()
    return load_stored_study(manifest.config, path if path.exists() else Path.cwd() / path.name)


def restrict_study(study: Study, scenario_index: int, estimator_indices: list[int]) -> Study:
    """Return `study` with only the selected scenario and estimators."""
    config, path = study.config, study.document.path
    estimators = [config.estimators[index] for index in estimator_indices]
    for target in (config.generate, *(estimator.target for estimator in estimators)):
        if message := describe_missing_code_file(target, path.parent):
            raise InputError(f"{target}: {message} Run replay in the study's directory.")
    cleared_keys = dict.fromkeys(["reference", "tables", "figures"])
    config = config.model_copy(update={"estimators": estimators, **cleared_keys})
    return replace(
        study, config=config, scenarios=study.scenarios[scenario_index : scenario_index + 1]
    )


def save_data(path: Path, data: Sample) -> None:
    """Write the first replicate of `data` to `path` as CSV.

    Bounds and entry times are on the scale of z, and an open bound is empty. Their columns and
    `cluster` get the prefix "response_" if a variable has the same name.
    """
    columns = {
        name: data.x[:, index] for index, name in enumerate(data.columns) if name != "intercept"
    }
    columns |= {name: data.get_variable(name) for name in data.auxiliary_names}
    if data.t is not None:
        columns |= dict(zip(data.smooth_names, add_term_axis(data.t).swapaxes(0, 1), strict=True))
    response = data.response.get_arrays() | {"event": data.event.astype(int)}
    if "lower" in response:  # z and `event` are only the midpoint imputation.
        del response["z"], response["event"]
        for name in ("lower", "upper"):
            response[name] = np.where(np.isinf(response[name]), np.array(None), response[name])
    for name, values in {**response, "y": data.y}.items():
        if values is not None:
            columns[f"response_{name}" if name in columns else name] = values
    with open_output_file(path) as stream:
        rows = zip(*(column[0].tolist() for column in columns.values()), strict=True)
        stream.write(encode_csv(list(columns), rows))


def extract_scalars(columns: dict[str, Any]) -> dict[str, Any]:
    """Return the first replicate's scalar results, without timings, None or NaN."""
    columns = {name: values for name, values in columns.items() if name != "seconds"}
    first = {
        name: column[0] for name, column in columns.items() if name not in (*LIST_COLUMNS, "stored")
    }
    return {name: value for name, value in first.items() if value is not None and value == value}


def describe_differences(actual: dict[str, Any], expected: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each value that differs between `actual` and the stored `expected`."""
    for name in dict.fromkeys([*actual, *expected]):
        if actual.get(name) != expected.get(name):
            yield f"  {name}: stored {expected.get(name)}, now {actual.get(name)}"


def replay_replicate(
    output_directory: Path,
    where: str,
    replicate: int,
    name: str | None,
    data: Path | None,
    echo: Echo,
) -> bool:
    """Refit one replicate, and print its results and how they compare with the stored ones.

    Args:
        output_directory: The results directory.
        where: Factor values that select the scenario.
        replicate: The replicate number, counted from 1.
        name: The estimator to refit, or None for all.
        data: A path at which to save the data set as CSV, or None.
        echo: Called with each piece of output.

    Returns:
        Whether every stored result was reproduced exactly.
    """
    manifest = read_manifest(output_directory)
    store, study = Store(output_directory, manifest), restore_study(output_directory, manifest)
    scenario_index, estimator_indices = (
        find_scenario(manifest, where),
        list(range(len(manifest.estimators))),
    )
    if name is not None:
        if not study.config.find_estimator(name):
            hint = format_suggestion(name, [e.name for e in manifest.estimators])
            raise InputError(f"--estimator: there is no '{name}'. {hint}")
        estimator_indices = [study.config.get_estimator_index(name)]
    workers = WorkerPool(1)
    workers.supervisor = supervisor = InProcessSupervisor()
    replicates = range(replicate, replicate + 1)
    label = format_scenario_label(manifest.scenarios[scenario_index].factors)
    echo(f"{label}, replicate {replicate}")
    if data:
        (planned_scenario,) = make_plan(
            restrict_study(study, scenario_index, []),
            output_directory,
            workers,
            manifest,
            simulates_truths=False,
        ).scenarios
        with np.errstate(all="ignore"):
            save_data(data, simulate_batches(planned_scenario, replicates, supervisor)[0].data)
        echo(f"The data are in {data}.")
    is_reproduced = True
    for index in estimator_indices:
        plan = make_plan(
            restrict_study(study, scenario_index, [index]),
            output_directory,
            workers,
            manifest,
            simulates_truths=False,
        )
        key, task = (
            manifest.get_key(Cell(scenario_index, index)),
            plan.build_task([Cell(0, 0)], replicates),
        )
        echo(f"\n{manifest.estimators[index].name}")
        dependency_sets = (
            store.dependencies[segment.version.dependency_digest]
            for segment in store.segments_by_key.get(key, ())
        )
        if key != task.keys[0] or any(
            map(Fingerprints(study.directory).find_changed, dependency_sets)
        ):
            echo("Its code or its data have changed since the fits were stored.")
        result = execute_task(task, supervisor)
        columns = result.batches[0].columns
        actual = extract_scalars(columns)
        if failure := result.first_failure and result.first_failure[1]:
            echo(failure.traceback.rstrip() or f"Failed: {failure.reason}")
        else:
            displayed = extract_scalars(
                mask_mean_scores(manifest, Cell(scenario_index, index), columns)
            )
            echo(
                format_listing(
                    ["result", "value"],
                    [[column, str(value)] for column, value in displayed.items()],
                )
            )
        stored = store.read(key, replicates, [*columns, "failure"])
        expected = extract_scalars(stored)
        if expected.get("failure") == redact_text(actual.get("failure", ""), study.directory):
            actual["failure"] = expected["failure"]  # An archive stores it without paths.
        if not stored["stored"][0]:
            echo("This fit is not stored, so there is nothing to compare.")
        elif differences := list(describe_differences(actual, expected)):
            is_reproduced = False
            echo("\n".join(["The stored result does NOT recur:", *differences]))
        else:
            echo("The stored failure recurs." if failure else "The stored numbers recur exactly.")
    return is_reproduced
