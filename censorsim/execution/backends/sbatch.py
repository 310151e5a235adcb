"""Running sbatch, and parsing the user's sbatch options that affect what is queued."""

import argparse
import getpass
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from censorsim.errors import CensorsimError, InputError

VALUE_OPTIONS = {"array": "a", "wrap": "", "chdir": "D", "clusters": "M", "dependency": "d"}
VALUE_OPTIONS |= {"output": "o", "error": "e"}
FLAGS = {"quiet": "Q", "wait": "W", "hold": "H", "test-only": ""}
FLAGS |= {"help": "h", "usage": "", "version": "V"}
PASSED_FLAGS = ("-O", "-s", "-v")
FLAG_LETTERS = "".join([*FLAGS.values(), *PASSED_FLAGS]).replace("-", "")
# One-letter flags followed by another option, as in -vW or -Hpdebug.
COMBINED_FLAGS = re.compile(rf"(-[{FLAG_LETTERS}]+)([A-Za-z].*)", re.DOTALL)
REJECTED_OPTIONS = {
    "array": "submit writes the array itself. Set its size with --shards.",
    "wrap": "submit writes the scripts itself.",
    "chdir": "jobs start in the working directory of submit. Change directory first.",
} | dict.fromkeys(("help", "usage", "version"), "this queues nothing. Pass it to sbatch directly.")
# Environment variables that sbatch reads as options. None means that the variable is ignored,
# since `submit` sets the array indices.
OPTION_VARIABLES = {
    "SBATCH_ARRAY_INX": None,
    "SBATCH_WAIT": "wait",
    "SBATCH_OUTPUT": "output",
    "SBATCH_ERROR": "error",
    "SBATCH_CLUSTERS": "clusters",
    "SLURM_CLUSTERS": "clusters",
}
SYMBOL = re.compile(r"%\d*[A-Za-z]")


class SbatchParser(argparse.ArgumentParser):
    """Accepts abbreviations and combined one-letter options, as sbatch does."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"The options for sbatch: {message}.")


@dataclass(frozen=True)
class LogFile:
    """A job's log. `directory` is a literal path, and `name` may contain symbols such as %j."""

    directory: Path
    name: str

    @property
    def pattern(self) -> str:
        """The path as an sbatch filename pattern, with the directory escaped."""
        if "\\" in str(self.directory):  # One backslash turns every symbol off.
            return str(self.directory / SYMBOL.sub("all", self.name)).replace("\\", "\\\\")
        return str(Path(str(self.directory).replace("%", "%%"), self.name))

    def create_directory(self) -> None:
        """Create the log directory, without which a job fails and leaves no error message."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot create log directory {self.directory}: {error.strerror}."
            ) from None
        if self.directory != Path(os.devnull).parent and not os.access(self.directory, os.W_OK):
            raise InputError(f"Cannot write the logs in {self.directory}.")


def parse_log_option(option: str, pattern: str) -> LogFile:
    """Parse the filename `pattern` of sbatch's --output or --error `option`.

    The path is made absolute, since Slurm would also expand symbols in the job's working directory.
    """
    directory, _, name = pattern.rpartition("/")
    parts = [part.replace("%u", getpass.getuser()) for part in directory.split("%%")]
    if "\\" in pattern or any(map(SYMBOL.search, parts)):
        raise InputError(
            f"--{option}={pattern}: submit cannot tell which directory that is, and jobs fail "
            "if it is missing. Use no backslash, and no symbol but %u before the last slash."
        )
    log = LogFile(Path("/" * pattern.startswith("/"), "%".join(parts)).absolute(), name)
    if not name or (log.directory / name).is_dir():
        raise InputError(
            f"--{option}={pattern} is a directory. Name a file in it, such as %A_%a.log."
        )
    return log


@dataclass(frozen=True)
class SbatchOptions:
    """The user's sbatch options, grouped by the job that they apply to."""

    shared: list[str]  # For both jobs.
    first: list[str]  # For the job that runs first, which the other waits for.
    logs: dict[str, LogFile]  # The array's, by option.
    wait: bool
    test_only: bool


def split_combined_flags(argument: str) -> list[str]:
    """Split -Hp into -H and -p, since argparse cannot pass on just the unknown part."""
    match = COMBINED_FLAGS.fullmatch(argument)
    return [match[1], f"-{match[2]}"] if match else [argument]


def parse_arguments(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return the recognised options, with defaults from the environment, and the rest."""
    parser = SbatchParser(add_help=False)
    for name, letter in (VALUE_OPTIONS | FLAGS).items():
        option_strings = [f"--{name}", f"-{letter}"] if letter else [f"--{name}"]
        parser.add_argument(*option_strings, action="store_true" if name in FLAGS else "store")
    for flag in PASSED_FLAGS:
        parser.add_argument(flag, action="append_const", const=flag, dest="flags", default=[])
    for variable, option in OPTION_VARIABLES.items():
        if option and os.environ.get(variable):
            parser.set_defaults(**{option: os.environ[variable]})
    return parser.parse_known_args(
        [part for argument in arguments for part in split_combined_flags(argument)]
    )


def read_options(arguments: Sequence[str]) -> SbatchOptions:
    """Parse the user's sbatch `arguments`.

    Raises:
        InputError: If an argument conflicts with the jobs that `submit` queues.
    """
    known, unknown = parse_arguments(arguments)
    for name, reason in REJECTED_OPTIONS.items():
        if getattr(known, name) not in (None, False):
            raise InputError(f"--{name}: {reason}")
    for previous, argument in zip(["", *unknown], unknown, strict=False):
        is_value = re.fullmatch(r"-[A-Za-z]|--[\w-]+", previous) and argument != ":"
        if argument in ("-", "--") or not (argument.startswith("-") or is_value):
            raise InputError(
                f"{argument}: not an option. sbatch would take it for the job's script."
            )
    if known.clusters and ("," in known.clusters or known.clusters.lower() == "all"):
        raise InputError(
            f"--clusters={known.clusters}: name one cluster, so that the report can wait "
            "for the array."
        )
    shared = [*known.flags, *unknown] + [f"--clusters={known.clusters}"] * bool(known.clusters)
    first = ["--hold"] * known.hold + [f"--dependency={known.dependency}"] * bool(known.dependency)
    patterns = {"output": known.output, "error": known.error}
    logs = {name: parse_log_option(name, pattern) for name, pattern in patterns.items() if pattern}
    return SbatchOptions(shared, first, logs, known.wait not in (False, "0", "no"), known.test_only)


def run_sbatch(arguments: Sequence[str], script: str = "") -> subprocess.CompletedProcess[str]:
    """Run sbatch with `arguments`, which reads `script` if they name no script file."""
    environment = {
        name: value for name, value in os.environ.items() if name not in OPTION_VARIABLES
    }
    try:
        return subprocess.run(
            ["sbatch", *arguments],
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
        )
    except OSError as error:
        raise CensorsimError(
            f"Cannot run sbatch: {error.strerror}. Without Slurm, use `run --shard K/N`."
        ) from None


def build_rejection_error(
    job_description: str, process: subprocess.CompletedProcess[str]
) -> CensorsimError:
    """Return the error for a job that the sbatch `process` rejected."""
    return CensorsimError(
        f"sbatch rejected {job_description}: {(process.stderr or process.stdout).strip()}"
    )


def submit_job(job_description: str, arguments: Sequence[str]) -> tuple[str, int]:
    """Submit a job, and return its ID and its exit status, which is 0 unless sbatch waited."""
    process = run_sbatch(["--parsable", *arguments])
    if not (job := re.search(r"^(\d+)(;\S+)?$", process.stdout, re.MULTILINE)):
        raise build_rejection_error(job_description, process)
    return job[1], process.returncode


def estimate_start_time(job_description: str, arguments: Sequence[str], script: str) -> str:
    """Return Slurm's estimate of when the job would start, without submitting it."""
    if (process := run_sbatch(["--test-only", *arguments], script)).returncode:
        raise build_rejection_error(job_description, process)
    return process.stderr.strip()
