"""The study key `figures`, and the scenarios that the default figures show."""

import json
from itertools import product

import numpy as np
import pytest
from matplotlib.text import Text
from support import run_study, write_study

from censorsim.config.loader import read_study
from censorsim.errors import InputError
from censorsim.metrics.results import open_results
from censorsim.reporting.figures import panels
from censorsim.reporting.figures.selection import FigureBuilder
from censorsim.reporting.page import write_report

DESIGN = {
    "n": [30, 60],
    "factors": {"effect": [1, 0, 0.5], "law": {"A": "normal(0, 1)", "B": "logistic(0, 1)"}},
    "beta": {"intercept": 1, "x1": "effect", "x2": -1},
    "error": "law",
    "estimators": ["wls", {"name": "bare", "use": "wls", "se": "none"}],
}
LINE = {"kind": "line", "measure": "power", "term": "x1", "x": "effect"}


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """A directory with the fits of `DESIGN`, which every later run reuses."""
    run_study(directory := tmp_path_factory.mktemp("figures"), **DESIGN)
    return directory


def run_and_draw(directory, **changes):
    """Run `DESIGN` with `changes`, and return its summary and its figures."""
    summary = run_study(directory, **DESIGN | changes)
    return summary, [
        draw() for draw in FigureBuilder(open_results(directory / "out")).plan_figures()
    ]


def test_line_plot_shows_summary_values_and_reuses_fits(study_directory):
    fit_files = sorted((study_directory / "out/fits").iterdir())
    summary, (page,) = run_and_draw(study_directory, figures=[LINE | {"panels": "n"}])
    assert sorted((study_directory / "out/fits").iterdir()) == fit_files
    for axes, (distribution, n) in zip(page.figure.axes, product("AB", (30, 60)), strict=True):
        assert axes.get_title().startswith(f"law = {distribution}, n = {n}")
        rows = summary.query(
            "law == @distribution and n == @n and measure == 'power' and term == 'x1'"
        )
        rows = rows[rows.estimator == "wls"].sort_values("effect")
        size_line, line = axes.lines
        assert size_line.get_ydata() == pytest.approx([0.05, 0.05])
        assert line.get_xydata() == pytest.approx(rows[["effect", "value"]].to_numpy(float))
        upper_limits = [bar[1, 1] for bar in axes.collections[0].get_segments()]
        assert upper_limits == pytest.approx(np.minimum(rows.value + 1.96 * rows.mcse, 1), abs=1e-4)
    assert "There is no value for bare." in page.caption


@pytest.mark.slow
def test_figures_with_labels_use_them_and_have_unique_file_names(study_directory):
    labels = {"x1": "β/₁", "wls": "Stute", "law": "Errors", "A": "Gauss", "effect": "Δ"}
    kinds = [{"kind": kind} for kind in ("box", "box", "zip")]
    kinds += [{"kind": kind, "measure": "bias"} for kind in ("lollipop", "nested_loop")]
    _, pages = run_and_draw(study_directory, labels=labels, figures=[LINE, *kinds])
    names = [page.name for page in pages]
    assert len(set(names)) == len(names) and "4_zip_part3" in names
    for _, figure, caption in pages:
        text = " ".join([caption, *(artist.get_text() for artist in figure.findobj(Text))])
        assert all(label in text for label in ("β/₁", "Stute", "Errors", "Δ"))
        assert not any(label in text for label in ("x1", "wls", "law", "effect", "= A"))


def test_default_line_plot_factor_sets_coefficient_shows_power(study_directory):
    run_study(study_directory, **DESIGN)
    first = next(FigureBuilder(open_results(study_directory / "out")).plan_figures())()
    assert first.name == "line" and first.caption.startswith("Power for x1 against effect.")


def test_report_figure_without_values_gets_note(study_directory):
    run_study(study_directory, **DESIGN, figures=[LINE | {"estimators": "BARE"}])
    terminal_text = write_report(study_directory / "out", open_results(study_directory / "out"))
    for text in (terminal_text, (study_directory / "out/report.html").read_text()):
        assert "has nothing to show: none of its estimators has a value of power for x1" in text


@pytest.mark.parametrize("level_count", [3, 5, 9])
def test_select_panels_too_many_scenarios_includes_every_categorical_level(level_count):
    levels = {"n": [50, 100, 200], "law": list("abcdefghi"[:level_count]), "shape": list("xyz")}
    candidates = dict(
        enumerate(dict(zip(levels, values, strict=True)) for values in product(*levels.values()))
    )
    pages = panels.split_panels_into_pages(
        candidates, levels, panels.select_panels(candidates, levels, 4), 4
    )
    assert max(map(len, pages)) <= 4
    for name in ("law", "shape"):
        assert {candidates[panel][name] for page in pages for panel in page} == set(levels[name])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "lines"}, "Did you mean 'line'"),
        ({"measure": "powr"}, "Did you mean 'power'"),
        ({"measures": "power"}, "Did you mean 'measure'"),
        ({"term": "x11"}, "Did you mean 'x1'"),
        ({"x": "efect"}, "Did you mean 'effect'"),
        ({"x": "law"}, "law is not numeric"),
        ({"x": "censoring"}, "has one value"),
        ({"x": None}, "needs `x`"),
        ({"panels": "lw"}, "Did you mean 'law'"),
        ({"panels": "effect"}, "used twice"),
        ({"estimators": "wsl"}, "Did you mean 'wls'"),
        ({"kind": "zip"}, "does not use this key"),
        ({"measure": "true_mse"}, "has no term"),
    ],
)
def test_figures_invalid_entry_reports_line(tmp_path, change, message):
    with pytest.raises(InputError, match=rf"line \d+: figures.*{message}"):
        read_study(write_study(tmp_path, **DESIGN, figures=[LINE | change]))


@pytest.mark.parametrize("change", [{"kind": "pie"}, {"x": "law"}, {"estimators": ["other"]}])
def test_open_results_invalid_figure_record_raises_input_error(study_directory, tmp_path, change):
    run_study(study_directory, **DESIGN, figures=[LINE])
    content = json.loads((study_directory / "out/study.json").read_text())
    content["figures"][0] |= change
    (tmp_path / "study.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"study\.json: figures\[0\]"):
        open_results(tmp_path)


def test_read_study_figure_without_kind_lists_kinds(tmp_path):
    with pytest.raises(InputError, match=r"kind: is missing. Choose from: .*lollipop"):
        read_study(write_study(tmp_path, figures=[{"measure": "bias"}]))
