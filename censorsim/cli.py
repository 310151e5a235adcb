"""The command line. Each command imports what it needs, so that `--help` loads no numerics."""

import atexit
import io
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from censorsim import limits
from censorsim._utils import process
from censorsim._utils.console import print_notice
from censorsim.api import (
    DEFAULT_PRECISION,
    get_default_directory,
    get_solve_directory,
    resolve_results_directory,
)
from censorsim.errors import CensorsimError, Interrupted
from censorsim.version import VERSION

INCOMPLETE = 3
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
FILE = click.Path(path_type=Path, dir_okay=False)
DIRECTORY = click.Path(path_type=Path, file_okay=False)
FILE_OR_DIRECTORY = click.Path(path_type=Path)
JOBS = click.IntRange(1, 4096)
REPLICATE = click.IntRange(1, limits.MAX_REPLICATES)
SHARDS = click.IntRange(1, limits.MAX_SHARDS)


def raise_interrupted(signal_number: int, _: Any) -> None:
    for stop_signal in STOP_SIGNALS:  # A second signal must not cut the saving short.
        signal.signal(stop_signal, signal.SIG_IGN)
    raise Interrupted(signal_number)


class FatalExit(SystemExit):
    """The command failed or was interrupted, and its message has been printed."""


class Command(click.Command):
    """Rejects a repeated single-valued option, of which click would keep only the last."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        _, _, parsed_options = self.make_parser(context).parse_args(list(args))
        for option in parsed_options:
            if parsed_options.count(option) > 1 and not (
                option.multiple or context.resilient_parsing
            ):
                context.fail(f"{option.opts[-1]} is given more than once. Give it once.")
        return super().parse_args(context, args)


class Commands(click.Group):
    """Turns errors and signals into one message and an exit status."""

    command_class = Command

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except CensorsimError as error:
            print_notice(f"Error: {error}")
            raise FatalExit(error.status) from None
        except Interrupted as interruption:
            resume = " Finished fits are stored: run the same command to go on."
            advice = {
                "run": resume,
                "solve": resume,
                "job": " Finished fits are stored: submit again to go on.",
            }
            print_notice("Stopped." + advice.get(context.invoked_subcommand or "", ""))
            raise FatalExit(interruption.status) from None


def main() -> None:
    """Configure this process for the command line, and run the command that `sys.argv` names."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle threads only slow the start.
    os.environ["VECLIB_MAXIMUM_THREADS"] = "1"  # macOS's BLAS cannot be limited once loaded.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # It reuses freed pages.
    process.configure_memory()
    for signal_number in STOP_SIGNALS:
        if (
            signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN
        ):  # nohup
            signal.signal(signal_number, raise_interrupted)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A batch job's locale may be plain ASCII.
    try:
        commands(prog_name="censorsim")
    except FatalExit as error:  # Do not wait for a thread that may be inside a long fit.
        sys.stdout.flush()
        atexit._run_exitfuncs()
        os._exit(error.args[0])


def format_example(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def parse_shard(_context: Any, _option: Any, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= limits.MAX_SHARDS:
        raise click.BadParameter(
            f"write K/N, with K from 1 to N and N at most {limits.MAX_SHARDS:,}."
        )
    return int(match[1]), int(match[2])


def add_study_options(command: Callable[..., Any]) -> Callable[..., Any]:
    count = click.option("--replicates", metavar="N", help="Override every count in the config.")
    return click.argument("config", type=FILE)(count(seed_option(command)))


def build_repeatable_option(name: str, metavar: str, text: str) -> Callable[..., Any]:
    return click.option(name, multiple=True, metavar=metavar, help=f"{text} May be repeated.")


out_option = click.option(
    "--out", type=DIRECTORY, help="The results directory. [default: results/NAME]"
)
seed_option = click.option("--seed", metavar="N", help="Override the config's seed.")
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."
)
jobs_option = click.option("--jobs", type=JOBS, metavar="N", help="Workers. [default: all cores]")
retry_option = click.option("--retry-failed", is_flag=True, help="Refit the stored failures too.")
directory_argument = click.argument(
    "directory",
    metavar="STUDY|DIR",
    type=FILE_OR_DIRECTORY,
    callback=lambda _, __, path: resolve_results_directory(path),
)


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=format_example("censorsim init plm_n50", "censorsim run plm_n50.yaml"),
)
@click.version_option(VERSION, prog_name="censorsim")
def commands() -> None:
    """Simulation studies of regression with a censored response."""


@commands.command(epilog=format_example("censorsim run study.yaml --replicates 200 --jobs 4"))
@add_study_options
@out_option
@jobs_option
@click.option("--shard", metavar="K/N", callback=parse_shard, help="Only store part K of N.")
@scheduler_option
@retry_option
def run(config: Path, replicates: Any, seed: Any, out: Path | None, **options: Any) -> None:
    """Compute the fits that are missing from the results directory, and print the tables."""
    from censorsim.config.loader import read_study

    study, directory = read_study(config, replicates, seed), out or get_default_directory(config)
    from censorsim.execution.backends.pool import WorkerPool
    from censorsim.execution.run import run_shard, run_study
    from censorsim.reporting.output import write_tables

    with WorkerPool(options["jobs"], options["scheduler"], allow_fork=True) as workers:
        if options["shard"]:
            is_complete = run_shard(
                study, directory, workers, options["shard"], options["retry_failed"]
            )
            sys.exit(0 if is_complete else INCOMPLETE)
        results = run_study(study, directory, workers, options["retry_failed"])
    click.echo(write_tables(directory, results))
    print_notice(f"Results are in {directory}.")
    sys.exit(INCOMPLETE if results.missing else 0)


@commands.command(
    epilog=format_example(
        "censorsim solve trial.yaml --for n --measure power --target 80% --between 50,2000"
    )
)
@click.argument("config", type=FILE)
@click.option("--for", "factor", default="n", metavar="FACTOR", help="The unknown. [default: n]")
@click.option("--measure", default="power", metavar="NAME", help="[default: power]")
@click.option("--target", required=True, metavar="X", help="The measure's value, such as 80%.")
@click.option("--term", metavar="NAME", help="The measure's term, if there are several.")
@click.option("--between", metavar="LOW,HIGH", help="The range. [default: the study's values]")
@click.option(
    "--precision",
    default=DEFAULT_PRECISION,
    metavar="P",
    help=f"The 95% interval's relative half-width. [default: {DEFAULT_PRECISION}]",
)
@seed_option
@click.option("--out", type=DIRECTORY, help="The directory. [default: results/NAME_solve]")
@jobs_option
@scheduler_option
def solve(
    config: Path, seed: Any, out: Path | None, jobs: int | None, scheduler: Any, **options: Any
) -> None:
    """Find the value of a factor, such as n, at which a measure meets a target."""
    from censorsim.config.loader import read_study
    from censorsim.solving.request import SolveRequest

    request = SolveRequest.from_options(read_study(config, None, seed), **options)
    from censorsim.execution.backends.pool import WorkerPool
    from censorsim.solving.command import solve_study

    directory = out or get_solve_directory(config)
    with WorkerPool(jobs, scheduler, allow_fork=True) as workers:
        result = solve_study(request, directory, workers)
    click.echo("\n".join([result.format_table(), *result.notes]))
    print_notice(f"Results are in {directory}.")
    sys.exit(0 if result.is_complete else INCOMPLETE)


@commands.command(
    hidden=True, epilog=format_example("censorsim job study-1a2b.json study.yaml --shard 1/50")
)
@click.argument("frozen", type=FILE)
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--shard", required=True, callback=parse_shard)
@retry_option
def job(frozen: Path, path: Path, **options: Any) -> None:
    """Store one shard of a study as `submit` froze it."""
    from censorsim.execution.backends.pool import WorkerPool
    from censorsim.execution.backends.submission import run_submitted_shard

    with WorkerPool(allow_fork=True) as workers:
        sys.exit(0 if run_submitted_shard(frozen, path, workers, **options) else INCOMPLETE)


@commands.command(epilog=format_example("censorsim plan study.yaml"))
@add_study_options
def plan(config: Path, replicates: Any, seed: Any) -> None:
    """Check a study, and predict its time and disk from a pilot."""
    from censorsim.config.loader import read_study

    study = read_study(config, replicates, seed)
    from censorsim.execution.backends.pool import WorkerPool
    from censorsim.execution.pilot import format_plan

    with WorkerPool(allow_fork=True) as workers:
        click.echo(format_plan(study, workers))


@commands.command(
    epilog=format_example("censorsim status study.yaml", "censorsim status results/a results/b")
)
@click.argument("paths", metavar="STUDY|DIR...", type=FILE_OR_DIRECTORY, nargs=-1, required=True)
def status(paths: tuple[Path, ...]) -> None:
    """Count done, failed and missing fits. Exits 3 if any is missing.

    Several studies get a line each. Printed values inside their range are counted by paper.
    """
    from censorsim.execution.invalidation import describe_study_differences
    from censorsim.metrics.results import open_results
    from censorsim.reporting.overview import format_status

    directories = {
        directory.resolve(): directory for directory in map(resolve_results_directory, paths)
    }
    studies = {
        directory: open_results(directory, measures=False) for directory in directories.values()
    }
    notes = {
        directory: describe_study_differences(directory, results.manifest, results.store)
        for directory, results in studies.items()
    }
    click.echo(format_status(studies, notes))
    sys.exit(INCOMPLETE if any(results.missing for results in studies.values()) else 0)


@commands.command(
    epilog=format_example("censorsim report study.yaml", "censorsim report results/study")
)
@directory_argument
@click.option("--compact", is_flag=True, help="First merge the small files that shards leave.")
@jobs_option
def report(directory: Path, compact: bool, jobs: int | None) -> None:
    """Write tables, figures and report.html from stored fits."""
    from censorsim.execution.backends.pool import count_usable_cores
    from censorsim.execution.invalidation import describe_study_differences
    from censorsim.metrics.results import open_results
    from censorsim.reporting.page import write_report

    results = open_results(directory, compact)
    click.echo(write_report(directory, results, jobs or count_usable_cores()))
    for difference in describe_study_differences(directory, results.manifest, results.store):
        print_notice(difference)
    print_notice(f"The report is {directory / 'report.html'}.")
    sys.exit(INCOMPLETE if results.missing else 0)


@commands.command(epilog=format_example("censorsim export results/study --to fits.csv"))
@directory_argument
@click.option("--to", type=FILE, required=True, help="A .csv or .parquet file.")
def export(directory: Path, to: Path) -> None:
    """Write one row per scenario, replicate, estimator and term."""
    from censorsim.metrics.results import open_results
    from censorsim.reporting import export

    results = open_results(directory, measures=False)
    export.export_fits(results, to)
    print_notice(f"Wrote {to}. {results.format_partial_notice()}".rstrip())


@commands.command(
    epilog=format_example(
        "censorsim replay results/study --where n=50,censoring=0.4 --replicate 17"
    )
)
@directory_argument
@click.option("--where", default="", metavar="A=1,B=2", help="The scenario, by its factors.")
@click.option("--replicate", type=REPLICATE, required=True, metavar="R", help="From 1.")
@click.option("--estimator", "name", metavar="NAME", help="Refit this one alone.")
@click.option("--data", type=FILE, help="Save the data set as CSV.")
def replay(directory: Path, **options: Any) -> None:
    """Redraw one data set and refit it, with full tracebacks.

    Exits 1 if a stored result does not recur.
    """
    from censorsim.execution import replay

    sys.exit(0 if replay.replay_replicate(directory, echo=click.echo, **options) else 1)


@commands.command(
    epilog=format_example("censorsim archive study.yaml --to supplement.zip --include-data a.csv")
)
@directory_argument
@click.option("--to", type=FILE, required=True, help="A .zip file.")
@build_repeatable_option("--include-data", "FILE", "Pack this data file, or all that match.")
@click.option(
    "--include-messages",
    is_flag=True,
    help="Pack your code's error messages although a data file is left out.",
)
def archive(
    directory: Path, to: Path, include_data: tuple[str, ...], include_messages: bool
) -> None:
    """Pack a study with its code, versions, fits and outputs.

    A data file is packed only on request. Otherwise its checksum is recorded.
    """
    from censorsim.archiving.packing import write_archive

    write_archive(directory, to, include_data, include_messages, click.echo)
    print_notice(f"Wrote {to}.")


@commands.command(epilog=format_example("censorsim verify supplement.zip"))
@click.argument("source", metavar="ZIP|DIR", type=FILE_OR_DIRECTORY)
@click.option(
    "--seconds",
    type=click.IntRange(0),
    default=5,
    metavar="N",
    help="Time for recomputing each estimator's fits. [default: 5]",
)
def verify(source: Path, seconds: int) -> None:
    """Check an archive's files and recompute a sample of its fits. This runs its code.

    Exits 1 if anything differs, and 3 if a data file is missing.
    """
    from censorsim.archiving.verification import verify_archive

    sys.exit(verify_archive(source, seconds, click.echo).value)


@commands.command(
    epilog=format_example(
        "censorsim submit study.yaml --shards 50 -- --time=2:00:00 --cpus-per-task=4"
    )
)
@add_study_options
@click.option("--shards", type=SHARDS, required=True, metavar="N", help="Array tasks.")
@out_option
@retry_option
@click.option("--dry-run", is_flag=True, help="Print the scripts; submit and write nothing.")
@click.argument("sbatch", nargs=-1, metavar="[-- SBATCH OPTIONS]")
def submit(config: Path, replicates: Any, seed: Any, out: Path | None, **options: Any) -> None:
    """Submit the missing fits as a Slurm array, then a report."""
    from censorsim.config.loader import read_study

    study = read_study(config, replicates, seed)
    from censorsim.execution.backends import slurm

    sys.exit(slurm.submit_study(study, out or get_default_directory(config), click.echo, **options))


@commands.command(
    epilog=format_example(
        "censorsim fit kidney.csv --time time --event status --linear age,sex --log",
        "censorsim fit kidney.csv --time time --event status --smooth frail \\",
        "    --estimators 'bj_ss, {use: ss, correction: stute, name: weighted}'",
    )
)
@click.argument("data", type=click.Path(dir_okay=False))
@click.option("--time", metavar="COL", help="The observed time, or with --upper its lower bound.")
@click.option("--event", metavar="COL", help="Whether it is an event. Times like 6+ need none.")
@build_repeatable_option("--event-value", "V", "What marks an event, if not 1 or true.")
@click.option(
    "--censoring", metavar="right|left|none", help="The side that is censored. [default: right]"
)
@click.option("--upper", metavar="COL", help="An interval's upper bound. An empty bound is open.")
@click.option("--entry", metavar="COL", help="The time from which a row is at risk.")
@click.option("--cluster", metavar="COL", help="The group within which rows are dependent.")
@click.option(
    "--weights", metavar="COL", help="The number of identical rows that a row represents."
)
@build_repeatable_option("--linear", "A,B", "Covariates. Text ones become indicators.")
@click.option(
    "--formula", metavar="TEXT", help='Instead: "age * sex", or "Surv(time, status) ~ age * sex".'
)
@build_repeatable_option("--baseline", "COL=LEVEL", "A category's reference level.")
@click.option("--where", metavar="TEXT", help='The rows to use: "etype == 2 and time > 0".')
@click.option("--since", metavar="COL", help="The time is the days from this date to --time's.")
@build_repeatable_option("--missing", "TEXT", "A further marker of a missing cell.")
@build_repeatable_option(
    "--keep-level", "COL=LEVEL", "A level, such as region=NA, that is not missing."
)
@click.option("--encoding", metavar="NAME", help="The file's encoding, if it is not UTF-8.")
@click.option("--predict", metavar="FILE", help="New rows, for predictions.csv.")
@build_repeatable_option("--at", "T,U", "Times for survival probabilities and Brier scores.")
@build_repeatable_option("--smooth", "A,B", "Covariates that each have a smooth effect.")
@build_repeatable_option("--strata", "A,B", "Columns that stratify cox.")
@click.option("--log", is_flag=True, help="Model the natural log of the time.")
@click.option(
    "--estimators", metavar="LIST", help="As in a study. [default: bj, or one that suits the data]"
)
@click.option(
    "--largest",
    default="event",
    metavar="event|censored",
    help="What a censored largest time counts as. [default: event]",
)
@out_option
@jobs_option
def fit(
    data: str, out: Path | None, jobs: int | None, linear: tuple[str, ...], **options: Any
) -> None:
    """Fit the estimators to real data: CSV, Excel, Parquet, Stata, SAS or SPSS."""
    from censorsim.analysis.request import FitRequest

    request = FitRequest.from_options(linear=",".join(linear), **options)
    from censorsim.analysis.command import fit_data
    from censorsim.io.readers import strip_compression_suffix

    fit_data(
        data,
        request,
        out or get_default_directory(strip_compression_suffix(Path(data))),
        click.echo,
        jobs,
        allow_fork=True,
    )


@commands.command("compile", epilog=format_example("censorsim compile"))
@jobs_option
def compile_kernels(jobs: int | None) -> None:
    """Compile every estimator now, for a container image or a cluster."""
    from censorsim.execution.backends.pool import WorkerPool
    from censorsim.execution.compilation import compile_all_kernels

    with WorkerPool(jobs, allow_fork=True) as workers:
        click.echo(compile_all_kernels(workers))


@commands.command(epilog=format_example("censorsim init starter"))
@click.argument("name", required=False)
def init(name: str | None) -> None:
    """List the shipped studies, or copy one into the working directory."""
    from censorsim import examples

    click.echo(examples.copy_example(name, Path()) if name else examples.format_example_list())
