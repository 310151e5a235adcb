"""The `submit` command: queue a Slurm array of the unfinished shards, then a report job."""

import itertools
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from censorsim._utils.files import compute_digest, write_text
from censorsim.config.loader import Study
from censorsim.errors import format_count
from censorsim.execution.backends.pool import WorkerPool
from censorsim.execution.backends.sbatch import (
    LogFile,
    SbatchOptions,
    estimate_start_time,
    read_options,
    submit_job,
)
from censorsim.execution.backends.submission import freeze_study
from censorsim.execution.run import (
    find_missing_work,
    open_output_directory,
    require_fixed_replicates,
)
from censorsim.execution.shards import assign_shards
from censorsim.storage.outputs import open_output_file

ARRAY_SCRIPT = """\
#!/bin/bash
#SBATCH --job-name={name}
#SBATCH --array={indices}
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@30
# Each task stores its shard's missing fits, of the study as it was submitted.
# `exec` lets the signal before the time limit reach censorsim, which then saves and stops.
{start} job {arguments} \\
    --shard "$SLURM_ARRAY_TASK_ID/{shards}"
"""
REPORT_SCRIPT = """\
#!/bin/bash
#SBATCH --job-name={name}-report
#SBATCH --open-mode=append
# Runs once every task has ended, however it ended. Exits 3 if fits are missing.
{start} report --compact {output_directory}
"""


@dataclass(frozen=True)
class SlurmJob:
    """A batch script and its log files."""

    kind: str  # "array" or "report".
    script: str
    logs: dict[str, LogFile]  # By sbatch's option.
    shard_description: str = ""  # Empty for the report job.

    def build_arguments(self, options: SbatchOptions, preceding_job_id: str | None) -> list[str]:
        """Return the sbatch arguments for this job, which waits for `preceding_job_id` if set."""
        logs = [f"--{option}={log.pattern}" for option, log in self.logs.items()]
        order = [f"--dependency=afterany:{preceding_job_id}"] if preceding_job_id else options.first
        wait = ["--wait"] if options.wait and self.kind == "report" else []
        return [*logs, *order, *wait, *options.shared]


def format_array_indices(shards: Sequence[int]) -> str:
    """Format ascending shard numbers for sbatch's --array option, as in "1-3,7"."""
    runs = (
        [s for _, s in run]
        for _, run in itertools.groupby(enumerate(shards), lambda p: p[1] - p[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def format_launch_command() -> str:
    """Return shell lines that run this censorsim in this directory, even with --export=NONE."""
    lines = [f"cd {shlex.quote(str(Path.cwd()))} || exit"]
    if import_path := os.environ.get("PYTHONPATH"):
        lines.append(f"export PYTHONPATH={shlex.quote(import_path)}")
    return "\n".join([*lines, f"exec {shlex.quote(sys.executable)} -P -m censorsim"])


def format_preview(jobs: list[SlurmJob], options: SbatchOptions) -> str:
    """Return the scripts of `jobs` and their sbatch commands, for --dry-run."""
    parts = []
    for job, preceding_job_id in zip(jobs, (None, "ARRAY"), strict=False):
        command = shlex.join(
            ["sbatch", *job.build_arguments(options, preceding_job_id), f"{job.kind}.sh"]
        )
        parts.append(job.script + "# " + command.replace("\n", "\n# "))
    return "\n\n".join(parts)


def submit_jobs(
    jobs: list[SlurmJob],
    options: SbatchOptions,
    output_directory: Path,
    echo: Callable[[str], None],
) -> int:
    """Write the scripts of `jobs`, submit them in order, and return the last exit status.

    Each job is announced once it is queued, so the output stays true if the next is rejected.
    """
    scripts = [
        output_directory / "slurm" / f"{job.kind}-{compute_digest(job.script)}.sh" for job in jobs
    ]
    for job, script in zip(jobs, scripts, strict=True):
        with open_output_file(script) as stream:
            stream.write(job.script.encode())
        for log in job.logs.values():
            log.create_directory()
    preceding_job_id, status = None, 0
    for job, script in zip(jobs, scripts, strict=True):
        job_id, status = submit_job(
            f"the {job.kind} job", [*job.build_arguments(options, preceding_job_id), str(script)]
        )
        if job.shard_description:
            echo(f"Submitted array job {job_id}: {job.shard_description}.")
        elif options.wait:
            echo(f"Report job {job_id} has ended, with exit status {status}.")
        else:
            status_command = f"censorsim status {shlex.quote(str(output_directory))}"
            echo(f"Submitted report job {job_id}. Follow with: {status_command}")
        if not preceding_job_id and "--hold" in options.first:
            echo(f"It is held. Start it with: scontrol release {job_id}")
        preceding_job_id = job_id
    return status


def submit_study(
    study: Study,
    output_directory: Path,
    echo: Callable[[str], None],
    shards: int,
    dry_run: bool,
    retry_failed: bool,
    sbatch: Sequence[str],
) -> int:
    """Queue the shards of `study` that have missing fits, and a report job.

    Args:
        study: The validated study.
        output_directory: The results directory.
        echo: Called with each message.
        shards: The total number of shards.
        dry_run: Whether only to print the scripts.
        retry_failed: Whether stored failures count as missing.
        sbatch: The user's arguments for sbatch.

    Returns:
        The report job's exit status with --wait, and otherwise 0.
    """
    require_fixed_replicates(study, "submit")
    options, output_directory = read_options(sbatch), output_directory.absolute()
    with WorkerPool(1) as workers:  # This may be a shared login node.
        will_submit = not (dry_run or options.test_only)
        plan, store = open_output_directory(
            study, output_directory, workers, retry_failed, record=will_submit
        )
    snapshot_path, content = freeze_study(output_directory, plan, store)
    fields = {"name": re.sub(r"[^A-Za-z0-9_.-]", "_", plan.manifest.name)}
    fields["start"] = format_launch_command()
    script = REPORT_SCRIPT.format(output_directory=shlex.quote(str(output_directory)), **fields)
    jobs = [SlurmJob("report", script, {"output": LogFile(snapshot_path.parent, "report-%j.log")})]
    assignments = enumerate(assign_shards(plan, shards), 1)
    if unfinished := [
        shard for shard, requested in assignments if find_missing_work(plan, store, requested)
    ]:
        arguments = [str(snapshot_path), str(study.document.path.absolute())]
        fields["arguments"] = shlex.join(arguments + ["--retry-failed"] * retry_failed)
        indices = format_array_indices(unfinished)
        script = ARRAY_SCRIPT.format(indices=indices, shards=shards, **fields)
        logs = {"output": LogFile(snapshot_path.parent, "shard-%A_%a.log")} | options.logs
        description = f"{format_count(len(unfinished), 'shard')} of {shards} ({indices})"
        jobs.insert(0, SlurmJob("array", script, logs, description))
    if dry_run:
        echo(format_preview(jobs, options))
    elif options.test_only:
        echo(
            estimate_start_time(
                f"the {jobs[0].kind} job", jobs[0].build_arguments(options, None), jobs[0].script
            )
        )
        echo("Nothing was submitted.")
    else:
        if unfinished:
            write_text(snapshot_path, content)
        else:
            echo("No fit is missing.")
        return submit_jobs(jobs, options, output_directory, echo)
    return 0
