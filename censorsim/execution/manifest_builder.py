"""Construction of the manifest from a study and its resolved scenarios."""

from collections.abc import Iterable
from typing import Any, TypeVar

from censorsim.components.estimator import Estimator
from censorsim.config.figure_schema import FigureConfig
from censorsim.config.published_values import Printed
from censorsim.config.schema import Config
from censorsim.config.table_schema import TableConfig
from censorsim.config.validation.measures import scores_predictions
from censorsim.reporting.methods_text import study
from censorsim.reporting.methods_text.censoring_constants import (
    describe_solved_censoring,
    format_censoring_constants,
)
from censorsim.storage import manifest as stored

TableOrFigure = TypeVar("TableOrFigure", TableConfig, FigureConfig)


def build_estimator_record(estimator: Estimator, key: str) -> stored.EstimatorRecord:
    """Return the manifest's record of `estimator`, whose cache key is `key`."""
    settings = estimator.settings
    return stored.EstimatorRecord(
        name=estimator.name,
        key=key,
        replicates=estimator.replicates,
        terms=list(estimator.model.terms),
        sees_answer=estimator.uses_true_response,
        searched_units=0 if settings.get("hidden") else settings.get("units", 0),
        short_follow_up=study.describe_tail_handling(estimator),
        unconverged=study.describe_unconverged_fit(estimator),
        covariates=estimator.covariates,
        strata=estimator.strata,
        group=settings.get("group"),
        scale=estimator.scale.value,
    )


def resolve_estimator_names(config: Config, output: TableOrFigure) -> TableOrFigure:
    """Return a table or figure with the exact name of each estimator that it selects."""
    indices = map(config.get_estimator_index, output.estimators or ())
    names = [config.estimators[index].name for index in indices]
    return output.model_copy(update={"estimators": names or None})


def build_manifest(
    config: Config,
    scenarios: list[stored.ScenarioRecord],
    estimator_keys: Iterable[str],
    printed: Iterable[Printed],
    name: str,
    source: str,
    provenance: dict[str, Any],
) -> stored.Manifest:
    """Build the content of `study.json`.

    Args:
        config: The validated study.
        scenarios: The records of its resolved scenarios.
        estimator_keys: The cache key of each estimator in `config`.
        printed: The published values that match the study.
        name: The study's name, which is also its default title.
        source: The path of the study file, relative to the results directory.
        provenance: Package versions and a description of the machine.
    """
    replicates, precision = config.replicates, None
    if not isinstance(replicates, int):
        precision = stored.PrecisionRecord(replicates.measure, replicates.relative_mcse)
        replicates = replicates.max
    calibrations = [(scenario.factors, scenario.calibration) for scenario in scenarios]
    constants = format_censoring_constants(config, calibrations)
    methods_by_part = study.describe_study(config, len(scenarios), constants)
    return stored.Manifest(
        name=name,
        title=config.title or name,
        source=source,
        seed=config.seed,
        replicates=replicates,
        precision=precision,
        levels=config.get_factor_levels(),
        scenarios=scenarios,
        estimators=list(map(build_estimator_record, config.estimators, estimator_keys)),
        reference=config.get_estimator_index(config.reference) if config.reference else 0,
        tables=[resolve_estimator_names(config, table) for table in config.tables or ()],
        figures=[resolve_estimator_names(config, figure) for figure in config.figures or ()],
        published=config.published,
        printed=[stored.PrintedRecord(**dict(row)) for row in printed],
        aims=config.aims or "",
        methods=[sentence for part in methods_by_part.values() for sentence in part],
        methods_by_part=methods_by_part,
        solved=describe_solved_censoring(config, constants),
        cautions=list(study.describe_cautions(config)),
        config=config.to_dict(),
        provenance=provenance,
        estimands=list(config.estimands),
        is_log=config.log,
        scores_predictions=scores_predictions(config),
        is_left_censored=config.censoring.is_left,
        confidence=config.confidence,
        measures=config.measures,
        labels=config.labels,
    )
