"""Validation of the keys of a hazard design, and of the variable `time`."""

from collections.abc import Iterator

from censorsim.config.schema import Config
from censorsim.config.yaml_document import KeyPath, ValidationIssue
from censorsim.expressions.vocabulary import TIME_VARIABLE

MISPLACED_TIME_HINT = "Only `hazard`, and `beta` in a study with `hazard`, are functions of time."


def has_time_in_scope(config: Config, key_path: KeyPath) -> bool:
    """Return whether the expression at `key_path` may be a function of time."""
    return bool(config.hazard) and key_path[0] in ("hazard", "beta")


def validate_hazard(config: Config) -> Iterator[ValidationIssue]:
    """Check that no other key contradicts `hazard`, or takes the name `time`."""
    if not config.hazard or config.generate:
        return
    if config.error:
        yield ("hazard",), "`hazard` replaces `error`. Keep one of them."
    if not config.log:
        yield ("log",), "must be true or omitted with `hazard`, where y is log T."
    names = {path for path in config.get_expressions() if path[0] not in ("beta", "censoring")}
    for key_path in sorted(names | {("factors", name) for name in config.factors}):
        if key_path[-1] == TIME_VARIABLE:
            yield (
                key_path,
                "with `hazard`, `time` is the survival time. Choose another name.",
            )
