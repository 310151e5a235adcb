"""Operating systems that are unsupported or need particular dependency versions."""

import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support import ROOT

SIMULATED_WINDOWS = """\
import signal, sys
sys.platform, sys.argv = "win32", [sys.argv[1]]
del signal.SIGKILL, signal.SIGUSR1, signal.SIGHUP
import censorsim.cli
"""


@pytest.mark.parametrize("program", [r"C:\Scripts\censorsim.exe", "-m", "script.py"])
def test_import_native_windows_names_wsl(program):
    command = [sys.executable, "-c", SIMULATED_WINDOWS, program]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "WSL" in result.stderr.splitlines()[-1]
    assert ("ImportError" in result.stderr) == (program == "script.py")


@pytest.mark.parametrize(("machine", "newest_allowed"), [("x86_64", False), ("arm64", True)])
def test_numba_requirement_intel_mac_allows_only_versions_with_wheels(machine, newest_allowed):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    mac = {"sys_platform": "darwin", "platform_machine": machine}
    numba = [entry for entry in map(Requirement, dependencies) if entry.name == "numba"]
    specifiers = [
        entry.specifier for entry in numba if not entry.marker or entry.marker.evaluate(mac)
    ]
    assert specifiers and all("0.62.1" in entry for entry in specifiers)
    assert all("0.63" in entry for entry in specifiers) == newest_allowed
