"""The layouts of a study's tables: those that it requests, or else the defaults."""

from collections.abc import Iterator
from typing import Any

from censorsim.components.measures import PREDICTION_MEASURES
from censorsim.config.table_schema import TableConfig
from censorsim.metrics.results import Results
from censorsim.reporting.tables.builder import build_table
from censorsim.reporting.tables.content import TableContent
from censorsim.reporting.tables.grid import Table
from censorsim.storage.manifest import Manifest

MAX_SAMPLE_SIZE_COLUMNS = 3


def is_crossed_with_n(manifest: Manifest) -> bool:
    """Whether every combination of the other factors has every n, so that no cell is blank."""
    others = [name for name in manifest.factors if name != "n"]
    combinations = {tuple(s.factors[name] for name in others) for s in manifest.scenarios}
    return len(combinations) * len(manifest.levels["n"]) == len(manifest.scenarios)


def select_row_factors(manifest: Manifest) -> list[str]:
    """Return the factors that a scenario's name does not determine. A footnote gives the rest."""
    if "scenario" not in manifest.levels:
        return manifest.factors
    return [
        factor
        for factor in manifest.factors
        if factor == "scenario"
        or len({(s.factors["scenario"], s.factors[factor]) for s in manifest.scenarios})
        > len(manifest.levels["scenario"])
    ]


def build_layout(measures: list[str], title: str, rows: list[str], **fields: Any) -> TableConfig:
    """Return a default layout. It is not user input, so validation is skipped."""
    return TableConfig.model_construct(measures=measures, title=title, rows=rows, **fields)


def build_sample_size_layout(
    manifest: Manifest, title: str, measures: list[str], terms: list[str] | None = None
) -> TableConfig:
    """Return a layout with a column group for each n, as in papers, if there are few sizes."""
    has_few_sizes = len(manifest.levels["n"]) <= MAX_SAMPLE_SIZE_COLUMNS
    column_factors = ["n"] if has_few_sizes and is_crossed_with_n(manifest) else []
    row_factors = [name for name in select_row_factors(manifest) if name not in column_factors]
    rows, columns = ["term", *row_factors, "estimator"], [*column_factors, "measure"]
    return build_layout(
        measures, title, rows, columns=columns, terms=terms, mcse="note" if terms else "beside"
    )


def iter_default_layouts(manifest: Manifest) -> Iterator[TableConfig]:
    """Yield the default layouts. The first is `true_mse` if the design has a curve."""
    terms = sorted(manifest.list_main_terms(), key=lambda term: term == "intercept")
    terms_with_truth = (
        manifest.get_truth(cell).keys() & manifest.get_terms(cell)
        for cell in manifest.list_cells()
        if not manifest.estimators[cell.estimator].is_test
    )
    has_regression = any(estimator.is_regression for estimator in manifest.estimators)
    subject = "coefficients" if has_regression else "estimands"
    smooth_names = manifest.list_smooth_names()
    has_truth = any(cell_terms.difference(smooth_names) for cell_terms in terms_with_truth)
    location = ["bias"] if has_truth else ["mean"]
    ratio = ["true_mse_ratio"] if len(manifest.estimators) > 1 else []
    main_layouts = [
        build_sample_size_layout(
            manifest, subject.capitalize(), [*location, "emp_se", "mean_se", "coverage"], terms
        ),
        build_sample_size_layout(manifest, "Error against the truth", ["true_mse", *ratio]),
    ]
    if manifest.scenarios[0].grid:
        main_layouts.reverse()
    further = build_sample_size_layout(
        manifest, f"More on the {subject}", ["mean", "mse", "model_se", "power"], terms
    )
    if tested_terms := manifest.list_tested_terms():
        # The power of other estimators for these terms is shown here too, for comparison.
        tests = build_sample_size_layout(manifest, "Tests", ["power"], tested_terms)
        index = 0 if manifest.estimators[0].is_test else 1
        main_layouts.insert(index, tests.model_copy(update={"mcse": "beside"}))
    if manifest.scores_predictions:
        yield build_layout(
            [*PREDICTION_MEASURES], "Prediction", [*select_row_factors(manifest), "estimator"]
        )
    yield from main_layouts
    if names := [estimator.name for estimator in manifest.estimators if not estimator.is_test]:
        yield further.model_copy(update={"estimators": names})
    rows = [*select_row_factors(manifest), "estimator"]
    curve_measures = ["f_mse", "f_coverage"]
    if len(smooth_names) > 1:
        yield build_sample_size_layout(manifest, "Curves", curve_measures, smooth_names)
        curve_measures = []
    error_measures = ["true_mse_median", *curve_measures, "test_mse", "test_r2"]
    yield build_layout(error_measures, "More on the error", rows)
    yield build_layout(["fit_mse", "fit_r2"], "MSE and R² against the observed z", rows)
    # Every estimator has the same data, so the one with the most replicates stands for all.
    estimator = max(manifest.estimators, key=lambda e: e.replicates or manifest.replicates)
    yield build_layout(["truncated"], "Delayed entry", rows, estimators=[estimator.name])


def build_study_tables(results: Results) -> list[Table]:
    """Build the study's tables, omitting those that have no values."""
    manifest = results.manifest
    layouts = list(manifest.tables)
    if not layouts:
        if measures := list(dict.fromkeys(row.measure for row in manifest.printed)):
            rows = [*select_row_factors(manifest), "estimator"]
            layouts.append(build_layout(measures, "Printed values", rows))
        layouts += [
            layout.model_copy(update={"printed": False})
            for layout in iter_default_layouts(manifest)
        ]
    contents = [TableContent(results, layout) for layout in layouts]
    return [build_table(content) for content in contents if content.rows]


def list_reported_measures(results: Results) -> list[str]:
    """Return the measures that have a value in the requested or default tables, in order."""
    layouts = results.manifest.tables or iter_default_layouts(results.manifest)
    present = {row.measure for row in results.summary.rows if row.replicates}
    return list(dict.fromkeys(m for layout in layouts for m in layout.measures if m in present))
