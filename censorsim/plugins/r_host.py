"""The requests of `python_host.Host` for user code in R, served by an Rscript that runs host.R."""

import itertools
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from censorsim._utils.process import start_watchdog
from censorsim.errors import Failure, InputError, format_suggestion
from censorsim.plugins import validation
from censorsim.plugins.code import Code
from censorsim.plugins.dependencies import DependencyTracker
from censorsim.plugins.fingerprints import build_changed_dependency_error, hash_file
from censorsim.plugins.python_host import Host, PointArrays, format_failure_reason
from censorsim.plugins.r_serialization import decode_value, encode_value
from censorsim.plugins.seeding import build_seed_sequences
from censorsim.plugins.validation import NO_REQUEST, Array, PluginResults, PredictionRequest

HOST_SCRIPT = Path(__file__).with_name("host.R")
SEED_MODULUS = 2**31 - 1
MIN_R_VERSION = "4.0.0"  # host.R calls tryInvokeRestart.
SMOOTH_LABEL = re.compile(r"[\w.]+\(([\w.]+)(?:,.*)?\)")  # A model's term, such as s(t1).
# The name `time` outside a comment, unless it is assigned to or is part of a name like Sys.time.
TIME_REFERENCE = re.compile(rb"^[^#\n]*(?<![\w.])time(?![\w.]|\s*(<-|=[^=]))", re.MULTILINE)


def build_r_failure(error: dict[str, list[str]]) -> Failure:
    """Return the `Failure` record of an error from `describe_error` in host.R."""
    (message,), calls = error["message"], error["calls"]
    lines = [f"{number}: {call}" for number, call in enumerate(calls, 1)]
    traceback = "\n".join(["R traceback (most recent call last):", *lines, f"Error: {message}\n"])
    return Failure(
        format_failure_reason("Error", message), traceback, bool(error["is_transient"][0])
    )


def rename_reserved_columns(
    terms: Collection[str], has_t: bool, observation_names: Collection[str] = ()
) -> dict[str, str]:
    """Map each term that is named like a response column or `t` to its name in R's data frame.

    The suffix is that of R's `make.unique`: the covariate `z` becomes `z.1`.
    `observation_names` are the optional response columns that the data have, such as `entry`.
    """
    reserved = ("z", "event", *(["t"] if has_t else []), *observation_names)
    return {
        name: next(alias for k in itertools.count(1) if (alias := f"{name}.{k}") not in terms)
        for name in reserved
        if name in terms
    }


def label_values(
    key: str, names: list[str], values: Array, terms: tuple[str, ...], aliases: dict[str, str]
) -> Any:
    """Convert a named R vector to a dict by term, with `aliases` from `rename_reserved_columns`.

    `cbind(1, x)` leaves some names empty. The vector is then returned as it is, provided that the
    other names are in the order of `terms`.
    """
    if key == "converged":
        return values
    names = ["intercept" if name == "(Intercept)" else name.strip("`") for name in names]
    if aliases and key != "values":
        if "t" in aliases and "t" in names:
            raise ValueError(
                f"{key} names 't', the smooth variable. The covariate t is '{aliases['t']}'"
            )
        terms_by_alias = {alias: term for term, alias in aliases.items()}
        names = [terms_by_alias.get(name, name) for name in names]
    if not all(names):
        if any(name and name != term for name, term in zip(names, terms, strict=False)):
            raise ValueError(f"name all of the terms or none, and not {names}")
        return values
    if len(named := dict(zip(names, values.tolist(), strict=True))) < len(names):
        raise ValueError(f"a name is used twice among {names}")
    return named


def collect_curves(
    parts: list[tuple[str, list[str], Array]], terms_by_r_name: dict[str, str]
) -> dict[str, Any]:
    """Return one fit's curves and band by key, from the `parts` that hold one column each.

    Named columns become a dict by term, and the others an array in the shape of t.
    """
    columns: dict[str, list[tuple[str, Array]]] = {}
    for key, names, values in parts:
        if key in validation.CURVE_KEYS:
            name = match[1] if (match := SMOOTH_LABEL.fullmatch(names[0])) else names[0]
            columns.setdefault(key, []).append((terms_by_r_name.get(name, name), values))
    for key, pairs in columns.items():
        names = [name for name, _ in pairs]
        if any(names) and len({*names} - {""}) < len(names):
            raise ValueError(f"{key} must name each column once or name none, and not {names}")
    return {
        key: dict(pairs) if pairs[0][0] else np.column_stack([values for _, values in pairs])
        for key, pairs in columns.items()
    }


def store_r_predictions(
    results: PluginResults,
    index: int,
    parts: list[tuple[str, list[str], Array]],
    points: list[PointArrays],
    request: PredictionRequest,
) -> None:
    """Validate and store the values of the functions that fit `index` returned in R."""

    def pair_with_row_counts(key: str, point_indices: Any) -> list[tuple[Array, int]]:
        arrays = [values for name, _, values in parts if name == key]
        row_counts = [points[point_index][0].shape[2] for point_index in point_indices]
        return list(zip(arrays, row_counts, strict=True)) if arrays else []

    if pairs := pair_with_row_counts("predict", range(len(points))):
        results.predictions[index] = [validation.validate_prediction(*pair) for pair in pairs]
    if pairs := pair_with_row_counts("risk", request.point_indices):
        results.risks[index] = [validation.validate_prediction(*pair, "risk") for pair in pairs]
    if pairs := pair_with_row_counts("survival", request.point_indices):
        results.survival[index] = [  # host.R has checked each shape, and sends columns in order.
            validation.validate_survival(values.reshape(-1, count).T, count, len(values) // count)
            for values, count in pairs
        ]


class RHost(Host):
    """Forwards requests to an R process, and reports the files that R opens to `tracker`."""

    def __init__(self, tracker: DependencyTracker | None = None) -> None:
        super().__init__()
        self.tracker = tracker
        self.refers_to_time = False

    def start(self) -> None:
        """Start the R process, with a pipe in each direction."""
        (r_read, python_write), (python_read, r_write) = os.pipe(), os.pipe()
        r_descriptors = r_read, r_write
        # The environment carries these, since the user's file would find them in commandArgs().
        variables = {
            "CENSORSIM_R_HOST": str(HOST_SCRIPT),
            "CENSORSIM_R_PIPES": f"{r_read} {r_write}",
        }
        expression = "base::eval(base::parse(base::Sys.getenv('CENSORSIM_R_HOST')))"
        command = ["Rscript", "--no-save", "--no-restore", "-e", expression]
        try:
            self.r_process = subprocess.Popen(
                command,
                pass_fds=r_descriptors,
                stdin=subprocess.DEVNULL,
                env=os.environ | variables,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise InputError("R code needs Rscript, which is not on the PATH. Install R.") from None
        self.watchdog = start_watchdog(self.r_process.pid)
        for descriptor in r_descriptors:
            os.close(descriptor)
        self.to_r, self.from_r = os.fdopen(python_write, "wb"), os.fdopen(python_read, "rb")
        # The pipe stays open after a crash if a subprocess of R is still running.
        threading.Thread(target=self.exit_with_r_status, daemon=True).start()

    def exit_with_r_status(self) -> None:
        """Wait for R, then exit with its status or signal, so the supervisor sees the crash."""
        if (status := self.r_process.wait()) < 0:
            signal.raise_signal(signal.SIGKILL if status == -signal.SIGPIPE else -status)
        sys.stdout.flush()
        os._exit(status)

    def send(self, value: Any) -> None:
        """Write one message to R."""
        self.to_r.writelines(encode_value(value))
        self.to_r.flush()

    def send_request(self, request: str, **arguments: Any) -> Any:
        """Send `request` to R, and return its result.

        Before R opens a file it sends an event, and waits until the file has been fingerprinted.
        """
        try:
            self.send({"request": request, "data": arguments})
            while "event" in (message := decode_value(self.from_r)):
                if self.tracker:
                    self.tracker.handle_r_event(message["event"][0], message["names"])
                self.send(None)
        except (EOFError, BrokenPipeError):
            self.exit_with_r_status()
        if self.tracker:
            self.tracker.handle_r_event("packages", message["packages"])
        return message["result"]

    def load(self, code: Code) -> str:
        """Start R, source the file of `code`, and return its fingerprint."""
        assert code.file
        with suppress(OSError):  # Sourcing the file reports the error.
            self.refers_to_time = bool(TIME_REFERENCE.search(Path(code.file).read_bytes()))
        if (fingerprint := hash_file(code.file)) != (code.source_fingerprint or fingerprint):
            raise build_changed_dependency_error(f"file {code.location}")
        self.start()
        reply = self.send_request(
            "load", path=str(code.file), name=code.name, min_version=MIN_R_VERSION
        )
        if version := reply.get("unsupported_version"):
            raise InputError(
                f"{code.location} needs R {MIN_R_VERSION} or later, but the Rscript on the PATH is "
                f"R {version[0]}."
            )
        if "message" in reply:
            raise InputError(f"cannot source {code.location}: {reply['message'][0].strip()}")
        if not reply["found"][0]:
            hint = format_suggestion(code.name, reply["functions"])
            raise InputError(f"{code.location} has no function '{code.name}'. {hint}")
        return fingerprint

    def inspect_plugin(self, options: dict[str, Any], is_log: bool) -> str:
        """Accept any R function as a plug-in, since only Python has model classes."""
        return ""

    def inspect_regressor(self, options: dict[str, Any]) -> tuple[str, bool]:
        """Raise InputError, since an R function cannot be a regressor."""
        raise InputError("an R function goes under `use`. `model` takes a Python regressor.")

    def split_results(self, reply: dict[str, Any]) -> Iterator[list[tuple[str, list[str], Array]]]:
        """Split R's concatenated reply into a list of (key, names, values) for each fit."""
        ends, name_ends = (
            np.cumsum(reply[key], dtype=int).tolist() for key in ("sizes", "name_counts")
        )
        values = (reply["values"][a:b] for a, b in itertools.pairwise([0, *ends]))
        names = (reply["names"][a:b] for a, b in itertools.pairwise([0, *name_ends]))
        parts = zip(reply["keys"], names, values, strict=True)
        return (list(itertools.islice(parts, count)) for count in reply["counts"].astype(int))

    def call_plugin(
        self,
        results: PluginResults,
        points: list[PointArrays],
        z: Array,
        event: Array,
        stream: tuple[int, ...],
        ids: dict[int, int],
        options: dict[str, Any],
        confidence: float,
        auxiliary: dict[str, Array],
        times: Array | None,
        observation: dict[str, Array],
        prediction_request: PredictionRequest = NO_REQUEST,
    ) -> None:
        """Fit all replicates in `ids` with one request to R. See `Host.call_plugin`."""
        indices, columns, terms = list(ids), results.columns, tuple(results.term_indices)
        smooth_names = results.smooth_names
        aliases = rename_reserved_columns(
            [*columns, *auxiliary, *(name for name in smooth_names if name != "t")],
            "t" in smooth_names,
            observation,
        )
        r_smooth_names = [name if name == "t" else aliases.get(name, name) for name in smooth_names]
        r_names = [aliases.get(name, name) for name in columns]

        def select_variables(x: Array, t: Array | None) -> dict[str, Array]:
            covariates = {
                name: x[indices, j] for j, name in enumerate(r_names) if name != "intercept"
            }
            if t is None:
                return covariates
            smooth_columns = t[None] if t.ndim == 2 else t.swapaxes(0, 1)
            return covariates | dict(zip(r_smooth_names, smooth_columns[:, indices], strict=True))

        response = {aliases.get(name, name): values for name, values in auxiliary.items()}
        response |= {"z": z, "event": event}
        if times is not None and self.refers_to_time:  # `~ .` would take it for a covariate.
            response["time"] = times
        response |= {name: values.astype(float) for name, values in observation.items()}
        sequences = build_seed_sequences(stream, ids.values())
        reply = self.send_request(
            "fit",
            points=[{"rows": x.shape[2], "variables": select_variables(x, t)} for x, t in points],
            response={name: values[indices] for name, values in response.items()},
            seeds=np.array(
                [sequence.generate_state(1)[0] % SEED_MODULUS for sequence in sequences], float
            ),
            options=options,
            confidence=confidence,
            scored_sets=np.array(prediction_request.point_indices, float) + 1,
            scores_risk=prediction_request.scores_risk,
            times=prediction_request.times,
        )
        results.per_fit["seconds"][indices] = reply["seconds"]
        results.warnings = {
            index: format_failure_reason("Warning", text)
            for index, text in zip(indices, reply["warnings"], strict=True)
            if text
        }
        results.failures = {
            indices[int(k) - 1]: build_r_failure(e) for k, e in reply["errors"].items()
        }
        for index, parts in zip(indices, self.split_results(reply), strict=True):
            if index in results.failures:
                continue
            try:
                named = {
                    key: label_values(key, names, values, terms, aliases) if names else values
                    for key, names, values in parts
                    if key not in validation.CURVE_KEYS
                }
                named |= named.pop(".functions", {})  # It names those that were not called.
                named |= collect_curves(parts, dict(zip(r_smooth_names, smooth_names, strict=True)))
                results.add(index, named)
                store_r_predictions(results, index, parts, points, prediction_request)
            except (TypeError, ValueError) as error:
                results.failures[index] = Failure(format_failure_reason("Error", error))

    def call_generator(self, n: int, count: int, rng: Any, factors: dict[str, Any]) -> list[Any]:
        """Call the R data function `count` times, with seeds drawn from `rng`."""
        reply = self.send_request(
            "draw", n=n, seeds=rng.integers(SEED_MODULUS, size=count), factors=factors
        )
        if "message" in reply:
            raise InputError(f"raised an error.\n{build_r_failure(reply).traceback}")
        return [
            validation.validate_data_set(result, n, validation.R_SYNTAX)
            for result in reply["data_sets"]
        ]
