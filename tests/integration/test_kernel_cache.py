"""Compiling kernels when their cache is full, corrupt or unwritable."""

import os
import shutil
import subprocess
import sys

from kill_runs import build_patched_command
from support import COMMAND, ROOT, run_cli, write_study

from censorsim.components.estimator import Estimator
from censorsim.execution.backends import pool
from censorsim.kernels import catalog
from censorsim.kernels.cache import get_cache_directory

KERNEL_SCRIPT = """\
import os, resource
from censorsim.kernels.cache import get_cache_directory
from censorsim.kernels.jit import kernel

if os.environ.get("FULL"):  # As on a full disk, a file can be created but not written.
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

@kernel
def double(x: float) -> float:
    return 2 * x

print(double(21.0), get_cache_directory().name)
"""


def run_kernel_script(directory, **environment):
    """Return whether the kernel was compiled, and the name of its cache directory."""
    if not (script := directory / "tiny.py").exists():
        script.write_text(KERNEL_SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")} | environment
    process = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True
    )
    assert process.stdout.startswith("42.0 "), process.stderr
    return "Compiling" in process.stderr, process.stdout.split()[1]


def test_kernel_cache_full_or_corrupt_recompiles(tmp_path):
    assert run_kernel_script(tmp_path, FULL="1")[0]
    assert not list(tmp_path.rglob("*.nb?"))
    assert run_kernel_script(tmp_path)[0]
    for kind, proportion in (("nbc", 0), ("nbi", 0), ("nbc", 0.5), ("nbi", 0.5)):
        (file,) = tmp_path.rglob(f"*.{kind}")
        os.truncate(file, int(proportion * file.stat().st_size))
        assert run_kernel_script(tmp_path)[0]
    assert not run_kernel_script(tmp_path)[0]


def test_kernel_cache_other_processor_uses_separate_directory(tmp_path):
    assert (
        run_kernel_script(tmp_path)[1] != run_kernel_script(tmp_path, NUMBA_CPU_NAME="generic")[1]
    )


def test_run_empty_cache_compiles_only_its_kernels_on_two_cores(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    entry = {"use": "sdt", "se": "none"}
    command = [*COMMAND, "run", write_study(tmp_path, estimators=[entry]), "--jobs", "2"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    expected = catalog.list_kernels([Estimator.from_keys(entry)])
    assert f"Compiling {len(expected)} kernels for this machine, on 2 cores." in process.stderr
    assert process.stderr.count("Compiling") == 1
    compiled = [file.name.split("-")[0].replace(".", ":") for file in tmp_path.rglob("*.nbc")]
    assert sorted(compiled) == expected


def test_compile_filled_cache_serves_run_when_read_only(tmp_path, monkeypatch):
    run_cli("compile")
    cache = tmp_path / "cache/censorsim" / get_cache_directory().name
    shutil.copytree(get_cache_directory(), cache)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    # Permissions do not bind the superuser, so the check for a writable directory is made to fail.
    script = (
        "import tempfile\n"
        "def refuse(**_): raise PermissionError\n"
        "tempfile.TemporaryFile = refuse\n"
        "from censorsim.cli import main; main()"
    )
    config = write_study(tmp_path, estimators=["bj", "gehan", "weibull", "wls"])
    command = [sys.executable, "-c", script, "run", config]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Compiling" not in process.stderr


def test_compile_unwritable_cache_names_variable(tmp_path):
    (file := tmp_path / "file").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(file)}
    process = subprocess.run([*COMMAND, "compile"], env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert "is not writable. Set NUMBA_CACHE_DIR" in process.stderr


def test_kernel_cache_unwritable_compiles_once_per_run(tmp_path):
    """Neither the package directory nor the home directory can hold a cache."""
    package = shutil.copytree(
        ROOT / "censorsim", tmp_path / "censorsim", ignore=shutil.ignore_patterns("__pycache__")
    )
    for directory in [package, *filter(lambda path: path.is_dir(), package.iterdir())]:
        (directory / "__pycache__").touch()
    config = write_study(tmp_path, estimators=["sdt"])
    home = {name: str(config) for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    environment = os.environ | home | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    constants = {"WORKER_START_SECONDS": 1e-9}  # Start workers even for this small study.
    command = build_patched_command(pool.__name__, constants, "run", config, "--jobs", 2)
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("Compiling") == 1
