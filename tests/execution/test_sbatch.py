"""Parsing the user's options for sbatch."""

import pytest

from censorsim.errors import InputError
from censorsim.execution.backends.sbatch import read_options


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--arr=1-2", "--shards"),
        ("--ar 1-2", "--shards"),
        ("-va1-2", "--shards"),
        ("--wr=true", "writes the scripts"),
        ("-D /tmp", "working directory of submit"),
        ("--chd=/tmp", "working directory of submit"),
        ("-M a,b", "one cluster"),
        ("--cluster=all", "one cluster"),
        ("--help", "queues nothing"),
        ("--time=5 mine.sh", "not an option"),
        ("-c 1 : -c 2", "not an option"),
        ("-o logs/%A/%a.out", "which directory"),
        ("-e logs/", "is a directory"),
        ("--output", "expected one argument"),
    ],
)
def test_read_options_conflicting_option_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        read_options(arguments.split())


def test_read_options_other_options_pass_unchanged(monkeypatch):
    arguments = [
        "-A",
        "stats",
        "-c4",
        "--mem",
        "2G",
        "--comment=a b",
        "--wait-all-nodes=1",
        "-Jaha",
    ]
    arguments += [
        "--exclusive",
        "--cluster-constraint=x",
        "--deadline",
        "noon",
        "--hint=nomultithread",
    ]
    assert read_options(arguments).shared == arguments
    monkeypatch.setenv("SBATCH_CLUSTERS", "a,b")
    with pytest.raises(InputError, match="one cluster"):
        read_options([])
    assert read_options(["-Ma"]).shared == ["--clusters=a"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-Hp debug", ["-p", "debug"]),
        ("-Hpdebug", ["-pdebug"]),
        ("-vHt 5", ["-v", "-t", "5"]),
        ("-Hv -JHello", ["-v", "-JHello"]),
    ],
)
def test_read_options_combined_flags_are_split(arguments, expected):
    options = read_options(arguments.split())
    assert (options.first, options.shared) == (["--hold"], expected)
