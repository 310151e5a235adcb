"""Validation of `accrual`, `events` and `round_to` against the other keys of a study."""

from collections.abc import Iterator

from censorsim.components.mechanisms import MECHANISMS
from censorsim.config.schema import Config
from censorsim.config.trial import ACCRUAL, EVENTS, ROUND_TO
from censorsim.config.yaml_document import ValidationIssue


def validate_trial(config: Config) -> Iterator[ValidationIssue]:
    """Check that the keys have `log` and a censoring time, and a valid combination."""
    censoring = config.censoring
    key_paths = [path for path in (ACCRUAL, EVENTS, ROUND_TO) if getattr(censoring, path[1])]
    if key_paths and not config.log:
        yield key_paths[0], "is on the scale of T, so y must be a log time: set `log: true`."
    elif not MECHANISMS[censoring.mechanism].has_censoring_time:
        for key_path in key_paths:
            if key_path != ROUND_TO:
                yield key_path, f"`mechanism: {censoring.mechanism}` has no follow-up to end."
    elif censoring.accrual and not (censoring.end or censoring.events):
        yield ACCRUAL, "has no effect unless the study ends: give `end` or `events`."
    elif censoring.events and censoring.level:
        message = (
            "`events` fixes the number of uncensored rows, so `level` cannot be calibrated. "
            "Remove `level`, and give dropout as `time`."
        )
        yield ("censoring", "level"), message
