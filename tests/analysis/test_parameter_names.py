"""Errors from `censorsim.fit` name its parameters, where the command's errors name options."""

import pytest

from censorsim.analysis.parameter_names import replace_options


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--where: use --event-value.", "`where`: use `event_value`."),
        ("Or give --missing -9.5. Otherwise stop.", "Or give missing='-9.5'. Otherwise stop."),
        ("So give --keep-level 'a b=NA'.", "So give keep_level='a b=NA'."),
        ("""So give --where 'a == '"'"'b'"'"''.""", """So give where="a == 'b'"."""),
        ("'--where' and a--where and --other", "'--where' and a--where and --other"),
    ],
)
def test_replace_options_writes_python_syntax(message, expected):
    assert replace_options(message, ["where", "event_value"]) == expected
