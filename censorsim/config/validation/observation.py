"""Validation of `entry`, `censoring.side`, `censoring.visits` and `clusters` against other keys."""

from collections.abc import Iterator

from censorsim.components.kinds import ResponseKind
from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.observation import ENTRY, SHARED, SIDE, VISITS
from censorsim.config.schema import Config
from censorsim.config.yaml_document import KeyPath, ValidationIssue

CALENDAR_KEYS = ("accrual", "events", "round_to")


def list_conflicts(config: Config, censoring_keys: tuple[str, ...]) -> Iterator[str]:
    """Yield those of `censoring_keys` that are set, and a mechanism with no censoring time."""
    censoring = config.censoring
    yield from (f"`censoring.{key}`" for key in censoring_keys if getattr(censoring, key))
    if not MECHANISMS[censoring.mechanism].has_censoring_time:
        yield f"`mechanism: {censoring.mechanism}`"


def validate_combinations(config: Config) -> Iterator[ValidationIssue]:
    """Check that delayed entry, left censoring and visits have only keys that they support."""
    censoring = config.censoring
    conflicts: list[tuple[KeyPath, str, list[str]]] = []
    if config.has_entry:
        names = list(list_conflicts(config, ("visits", *CALENDAR_KEYS)))
        names += ["`side: left`"] * censoring.is_left
        names += ["`fixed_covariates`"] * config.fixed_covariates
        conflicts.append((ENTRY if config.entry else ("generate",), "delayed entry", names))
    if censoring.is_left:
        names = list(list_conflicts(config, ("visits", "end", *CALENDAR_KEYS)))
        conflicts.append((SIDE, "left censoring", names))
    if censoring.visits:
        names = list(list_conflicts(config, ("time", "end", *CALENDAR_KEYS)))
        conflicts.append((VISITS, "interval censoring", names))
    for key_path, kind, names in conflicts:
        if names:
            yield key_path, f"{kind} cannot be combined with {names[0]}. Remove one of them."


def validate_observation(config: Config) -> Iterator[ValidationIssue]:
    """Check the keys that say how times are observed, with any `Config.generated_kinds`."""
    yield from validate_combinations(config)
    if config.censoring.visits and 0 in config.get_factor_levels()["censoring"]:
        message = (
            "with `visits` it is the proportion of rows that outlive the last visit, and must be "
            "above 0. Omit it to keep the visits as written."
        )
        yield ("censoring", "level"), message
    if config.generate and config.shared_variables:
        message = 'cannot reach `generate`. Draw them in the function, and return "cluster".'
        yield SHARED, message
    if config.entry and config.censoring.by_function:
        message = '`generate` censors its own rows, so it must return their "entry" too.'
        yield ENTRY, f"{message} Remove this key."
    if config.clusters and ResponseKind.CLUSTERED in config.generated_kinds:
        yield ("clusters",), '`generate` returns its own "cluster". Keep one of them.'
    if ResponseKind.DELAYED_ENTRY in config.generated_kinds:
        if config.entry:
            yield ENTRY, '`generate` returns its own "entry". Keep one of them.'
        if config.test_rows:
            message = (
                'needs untruncated rows, but `generate` returns "entry", and so only the rows '
                "seen. Use the key `entry` in its place."
            )
            yield ("test_rows",), message
