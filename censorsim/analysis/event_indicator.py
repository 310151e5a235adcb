"""Parsing the event column: which of its values mark an event."""

import re
from collections.abc import Sequence

import pandas as pd

from censorsim.errors import InputError, format_suggestion
from censorsim.io.column_types import get_stored_text, get_used_labels, normalize_code
from censorsim.io.raw_table import RawTable

CENSORING_NAME = re.compile(
    r"cnsr|[cz]ens(?!us|e)|alive|living|survived|(?:no[nt]|un)[-_. ]?detect|below[-_. ]?(?:det|lim)"
    r"|(?<![a-z])(?:cen|bdl|blq|(?:b|below|l)?lo[dq])(?![a-z])|^nd$"
)
NO_EVENT_LABEL = re.compile(
    rf"{CENSORING_NAME.pattern}|\b(?:no[nt]?|none|never|without|free|false|absent|lost)\b|surviv"
    r"|remission|\b(?:still|ongoing|nein|vivant|vivo|lebt|lebend)"
)
EVENT_LABEL = re.compile(
    r"\b(?:yes|true|events?|observed|occurred|dead|deaths?|died|deceased|expired|fail(?:ed|ure)"
    r"|relapsed?|recurr(?:ed|ence)|progress(?:ed|ion)|ja|oui|s[ií]|tot|verstorben|décédé|muerto)\b"
)
CENSORED_LABEL = re.compile(r"(?:right[- ])?(?:censor(?:ed|ing)?|censur\w+|zensiert)")


def is_coding_confirmed(labels: dict[str, str]) -> bool:
    """Whether the value labels, by code, clearly say that 1 is an event and 0 is not."""
    zero, one = (labels.get(code, "").lower() for code in "01")
    if NO_EVENT_LABEL.search(one):
        return False
    if CENSORED_LABEL.fullmatch(zero):
        return True
    # Two negations, as in "not censored" or "did not survive", describe an event.
    is_negated = re.search(r"\b(?:no[nt]|no longer|un)[- ]?(?:[cz]ens|alive|living|surviv)", zero)
    zero_is_clear = not zero or (NO_EVENT_LABEL.search(zero) and not is_negated)
    return bool(zero_is_clear and (not one or EVENT_LABEL.search(one)))


def is_censoring_label(description: str) -> bool:
    """Whether a variable label, such as "Still alive?", suggests that 1 marks a censored row."""
    text = re.sub(r"\b0\W+\w+|\b(?:yes|true)\b", "", description.lower())  # Drops "0 = alive".
    return bool(CENSORING_NAME.search(text)) and not EVENT_LABEL.search(text)


def read_events(
    table: RawTable, name: str, event_values: Sequence[str]
) -> tuple[pd.Series, list[str]]:
    """Parse the event column `name`.

    Args:
        table: The table that contains the column.
        name: The column's name.
        event_values: The codes or value labels that mark an event. If it is empty, the column must
            hold 1/0 or true/false, and its name and labels must not suggest the opposite coding.

    Returns:
        1.0, 0.0 or NaN for each row, and the distinct values that were read as censored.
    """
    text = get_stored_text(table, name)
    codes = {value: normalize_code(value) for value in sorted(text.dropna().unique())}
    distinct_values = list({code: value for value, code in codes.items()}.values())
    labels = {
        normalize_code(str(code)): label for code, label in get_used_labels(table, name).items()
    }
    display_names = {
        value: f"{code} '{labels[code]}'" if labels.get(code) else value
        for value, code in codes.items()
    }
    listing = ", ".join(display_names[value][:30] for value in distinct_values[:10])
    if len(distinct_values) > 10:
        listing += ", ..."
    message_prefix = f"{table.source}: the event column '{name}' holds {listing}"
    if not event_values and CENSORING_NAME.search(name.lower()):
        raise InputError(
            f"{message_prefix}. Under such a name, 1 or true often marks a censored row. "
            "Say which value marks an event with --event-value."
        )
    if not event_values and not is_coding_confirmed(labels):
        raise InputError(f"{message_prefix}. Say which value marks an event with --event-value.")
    description = table.descriptions.get(name, "")
    labels_are_neutral = labels.get("1", "").lower() in ("", "yes")
    if not event_values and labels_are_neutral and is_censoring_label(description):
        raise InputError(
            f"{message_prefix}, and its label is '{description[:80]}'. "
            "Say which value marks an event with --event-value."
        )
    if not event_values and not set(codes.values()) <= {"0", "1"}:
        invalid_rows = text.index[
            text.isin([value for value, code in codes.items() if code not in ("0", "1")])
        ]
        raise InputError(
            f"{message_prefix}. Only 1/0 and true/false are understood. Correct "
            f"{table.index_unit} {invalid_rows[0]} if it is a typing error, or say which value "
            "marks an event with --event-value."
        )
    event_codes = set() if event_values else {"1"}
    for value in event_values:
        requested_code = normalize_code(value)
        label_matches = {
            code for code, label in labels.items() if normalize_code(label) == requested_code
        }
        if not (matches := {requested_code} & set(codes.values()) or label_matches):
            hint = format_suggestion(value, [*distinct_values, *filter(None, labels.values())])
            raise InputError(f"{message_prefix}, not '{value}'. {hint}")
        event_codes |= matches
    is_event = {value: float(code in event_codes) for value, code in codes.items()}
    flags = text.map(is_event, na_action="ignore").astype(float)
    return flags, [
        display_names[value] for value in distinct_values if codes[value] not in event_codes
    ]
