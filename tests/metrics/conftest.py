import pytest
from support import PLUGIN_ENTRY, run_study, write_plugin

PLUGIN_IMPORTS = "import warnings\nimport numpy as np"


@pytest.fixture
def run_plugin_study(tmp_path):
    """A function that runs a plug-in's `body`, and indexes the summary by its label columns."""

    def run(body, **keys):
        write_plugin(tmp_path, body, PLUGIN_IMPORTS)
        summary = run_study(tmp_path, **({"estimators": [PLUGIN_ENTRY], "replicates": 40} | keys))
        return summary.set_index(["estimator", "term", "measure"]).sort_index()

    return run
