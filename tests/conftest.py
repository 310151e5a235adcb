from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """A study, and the directory of its serial run."""
    from support import run_cli, write_mixed_study

    directory = tmp_path_factory.mktemp('it\'s "mixed" $HOME')
    run_cli(
        "run", config := write_mixed_study(directory), "--out", directory / "serial", "--jobs", 1
    )
    return SimpleNamespace(config=config, serial=directory / "serial")


def pytest_collection_modifyitems(items):
    """Integration tests are all slow."""
    for item in items:
        if item.path.parent.name == "integration":
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def skip_figures(monkeypatch):
    """Make `fit` write its output directory without figures, which take most of its time."""
    monkeypatch.setattr("censorsim.analysis.figures.plan_figures", lambda data: iter(()))
