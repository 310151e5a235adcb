"""kernels/catalog.json lists the calls that fits really make.

To record it again, run `PYTHONPATH=tests python tests/kernels/test_catalog.py`.
"""

import itertools
import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numba.core import types
from support import build_tiny_response, draw_sample, fit_tiny_sample, list_jitted_functions

from censorsim.components.corrections import CORRECTIONS
from censorsim.components.estimator import Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.components.models import MODELS, STANDALONE
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.kaplan_meier import rank_times
from censorsim.estimators.schoenfeld import check_proportional_hazards
from censorsim.estimators.sums_of_squares import compute_centred_squares, compute_squared_distance
from censorsim.kernels import catalog
from censorsim.metrics.concordance import count_concordant_pairs
from censorsim.simulation.elementary_functions import KERNEL_FUNCTIONS
from censorsim.simulation.sampling import create_generator, draw_exponential, draw_standard

KERNELS = {
    f"{function.__module__.rpartition('.')[2]}:{function.__name__}": function
    for function in list_jitted_functions()
    if not function.targetoptions.get("no_cpython_wrapper")
}


def iter_callers():
    """Yield each key of the catalog, with a function that makes its calls."""
    values = np.ones((1, 2))
    yield catalog.SIMULATION, lambda: draw_standard(create_generator(0), (1, 2), normal=True)
    yield "simulated times", lambda: KERNEL_FUNCTIONS.exp(KERNEL_FUNCTIONS.log(values))
    yield "simulated times", lambda: draw_exponential(create_generator(0), (1, 2))
    tied = Sample((), np.ones((1, 0, 2)), None, Response(values, values > 0))
    yield catalog.REAL_DATA, lambda: rank_times(tied.take([0]))
    yield catalog.SCORING, lambda: compute_squared_distance(values, values)
    yield catalog.SCORING, lambda: compute_centred_squares(values)
    yield "concordance", lambda: count_concordant_pairs(values, values)
    entries = [{"use": use} for use, model in STANDALONE.items() if not model.needs_design]
    for correction, model in itertools.product(CORRECTIONS, MODELS):
        entries.append({"correction": correction, "model": model})
        if model == "network":  # A setting keeps an iterative correction from replacing the model.
            entries[-1]["units"] = 1
    for entry, se in itertools.product(entries, ("robust", "none")):
        estimator = Estimator.from_keys(entry | {"se": se})
        caller = catalog.format_caller(estimator)
        yield caller, lambda e=estimator: fit_tiny_sample(e)
        for kind in ResponseKind:
            kinds = build_tiny_response(np.ones((1, 2)), 0.5, kind).kinds
            is_supported = not estimator.describe_unsupported_response(kinds)
            if kind != ResponseKind.RIGHT_CENSORED and is_supported:
                call = partial(fit_tiny_sample, estimator, kind=kind)
                yield catalog.format_variant(caller, kind), call
        if "tail" in estimator.settings:
            estimator = estimator.replace_keys(tail="fitted")
            yield catalog.format_caller(estimator), lambda e=estimator: fit_tiny_sample(e, 400, 0.3)
    for correction, se in itertools.product(CORRECTIONS, ("robust", "none")):
        estimator = Estimator.from_keys({"correction": correction, "model": "a:B", "se": se})
        stand_in = estimator.replace_keys(model="linear", se="none")
        yield catalog.format_caller(estimator), lambda e=stand_in: fit_tiny_sample(e)
    cox, data = Estimator.from_keys("cox"), draw_sample(smooth=False)
    yield "cox diagnostics", lambda: check_proportional_hazards(cox, data.take([0]), np.zeros(2))


def format_types(argument_types):
    """Return a Python expression for a tuple of numba types."""
    return "(" + " ".join(f"{format_type(item)}," for item in argument_types) + ")"


def format_type(item):
    if isinstance(item, types.BaseNamedTuple):
        return f"BaseTuple.from_types({format_types(item)}, {item.instance_class.__name__})"
    if isinstance(item, types.BaseTuple):
        return f"Tuple({format_types(item)})"
    if isinstance(item, types.Array) and item.mutable:
        return f"{item.dtype}[{':, ' * (item.ndim - 1)}::1]"
    return repr(item)


def record_catalog():
    """Return the content of catalog.json. The process must not have called a kernel before."""
    callers, called = {}, set()
    for key, call in iter_callers():
        call()  # Any compilation happens here, where no profile function slows it.
        sys.setprofile(lambda frame, *_: called.add(id(frame.f_code)))
        call()
        sys.setprofile(None)
        names = {name for name in KERNELS if id(KERNELS[name].py_func.__code__) in called}
        caller, is_variant, _ = key.partition(" under ")
        if is_variant:  # It lists only the kernels that its caller does not.
            names -= set(callers[caller])
        if names or not is_variant:
            callers[key] = sorted(names.union(callers.get(key, ())))
        called.clear()
    signatures = {
        name: sorted(map(format_types, KERNELS[name].signatures)) for name in sorted(KERNELS)
    }
    sections = (
        f'"{title}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        + "\n}"
        for title, section in {"callers": callers, "signatures": signatures}.items()
    )
    return "{" + ", ".join(sections) + "}\n"


@pytest.mark.slow
def test_catalog_equals_recorded_calls(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    subprocess.run([sys.executable, __file__, tmp_path / "catalog.json"], check=True)
    assert json.loads((tmp_path / "catalog.json").read_text()) == catalog.read_catalog(), __doc__


@pytest.mark.parametrize("name", KERNELS)
def test_load_kernel_loads_recorded_signatures(name):
    catalog.load_kernel(name)
    expected = catalog.read_catalog()["signatures"][name]
    assert expected
    assert set(expected) <= set(map(format_types, KERNELS[name].signatures))


def test_list_kernels_includes_only_those_of_the_estimators():
    def list_modules(**keys):
        names = catalog.list_kernels([Estimator.from_keys(keys)], is_simulated=False)
        return {name.split(":")[0] for name in names}

    assert {"rank", "rank_score"} <= list_modules(use="gehan")
    assert "rank_score" not in list_modules(use="gehan", se="none")
    assert list_modules(use="tobit").isdisjoint({"rank", "kalman", "random_draws"})


def test_list_kernels_adds_those_of_the_response_kinds():
    def list_modules(use, *kinds):
        names = catalog.list_kernels([Estimator.from_keys(use)], response_kinds=frozenset(kinds))
        return {name.split(":")[0] for name in names}

    for use, kind, module in (
        ("weibull", ResponseKind.INTERVAL_CENSORED, "bounded_likelihood"),
        ("tobit", ResponseKind.WEIGHTED, "bounded_likelihood"),
        ("kaplan_meier", ResponseKind.DELAYED_ENTRY, "entry_coverage"),
        ("cox", ResponseKind.CLUSTERED, "clusters"),
    ):
        assert module in list_modules(use, kind) - list_modules(use)


def test_count_source_lines_includes_each_callee_once():
    pair = ["buckley_james:iterate_linear", "buckley_james:impute_residuals"]
    counts = [catalog.count_source_lines([name]) for name in pair]
    assert 150 < max(counts) < catalog.count_source_lines(pair) < sum(counts)


if __name__ == "__main__":
    with open(sys.argv[1] if sys.argv[1:] else catalog.CATALOG_FILE, "w") as file:  # noqa: PTH123
        file.write(record_catalog())
