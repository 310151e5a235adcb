"""Migration of `study.json` from format 1, which held the study's keys, to format 2.

The fits keep their keys, and their files are not changed.
"""

from typing import Any

from censorsim.storage.manifest_validation import require_choices, require_field
from censorsim.storage.migrations import format_1_text
from censorsim.storage.migrations.format_1_schema import (
    Format1Config,
    Format1Estimator,
    Format1Manifest,
    Format1Table,
)

TERM_KINDS = {
    "linear": ["intercept", "covariates", "t"],
    "spline": ["covariates"],
    "plugin": ["intercept", "covariates", "estimands"],
}


def find_estimator_index(config: Format1Config, field: str, name: str) -> int:
    """Return the index of the estimator `name`, ignoring case unless there is an exact match."""
    names = [estimator.name for estimator in config.estimators]
    if name not in names:
        name = next((other for other in names if other.lower() == name.lower()), name)
    require_choices(field, [name], names)
    return names.index(name)


def convert_estimator(estimator: Format1Estimator, key: str) -> dict[str, Any]:
    """Return the fields of an `EstimatorRecord`."""
    is_search = estimator.kind == "network" and not estimator.hidden
    return {
        "name": estimator.name,
        "key": key,
        "replicates": estimator.replicates,
        "terms": TERM_KINDS.get(estimator.kind, []),
        "sees_answer": estimator.correction == "oracle" or bool(estimator.extra_inputs),
        "searched_units": estimator.units if is_search else 0,
        "short_follow_up": format_1_text.describe_tail_handling(estimator),
        "unconverged": format_1_text.describe_unconverged_fit(estimator),
    }


def convert_table(config: Format1Config, table: Format1Table) -> dict[str, Any]:
    """Return a table's keys, with the exact name of each estimator."""
    names = [
        config.estimators[find_estimator_index(config, "config.tables.estimators", name)].name
        for name in table.estimators or ()
    ]
    return table.model_dump() | {"estimators": names or None}


def convert_config(manifest: Format1Manifest) -> dict[str, Any]:
    """Return the study's keys, with format 1's implicit centring and smoothing rule stated."""
    keys = manifest.config.model_dump(exclude_unset=True)
    if manifest.is_centred:
        keys["error"] = f"centred({manifest.config.error})"
    for entry in keys["estimators"]:
        if entry.get("model") == "spline":
            entry.setdefault("smoothing", "gcv")
    return keys


def validate_estimators(manifest: Format1Manifest) -> None:
    """Check that each estimator has a key, and that each but a plug-in has a known correction."""
    estimators, keys = manifest.config.estimators, manifest.estimator_keys
    require_field(len(keys) == len(estimators), "estimator_keys", keys, "one key per estimator")
    for index, estimator in enumerate(estimators):
        if estimator.kind != "plugin":
            field = f"config.estimators[{index}].correction"
            require_choices(field, [estimator.correction], format_1_text.CORRECTION_DESCRIPTIONS)


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON content of format 1 to that of format 2, both without the key `format`.

    Raises:
        ValueError: `content` is not valid in format 1.
    """
    manifest = Format1Manifest.model_validate(content)
    validate_estimators(manifest)
    config = manifest.config
    replicates, precision = config.replicates, None
    if not isinstance(replicates, int):
        precision, replicates = replicates.model_dump(exclude={"max"}), replicates.max
    reference = config.reference or config.estimators[0].name
    return {
        "name": manifest.name,
        "title": config.title or manifest.name,
        "source": manifest.source,
        "seed": config.seed,
        "replicates": replicates,
        "precision": precision,
        "levels": config.levels,
        "scenarios": [scenario.model_dump(exclude={"centred"}) for scenario in manifest.scenarios],
        "estimators": list(map(convert_estimator, config.estimators, manifest.estimator_keys)),
        "reference": find_estimator_index(config, "config.reference", reference),
        "tables": [convert_table(config, table) for table in config.tables or ()],
        "published": config.published,
        "printed": [row.model_dump() for row in manifest.printed],
        "methods": list(format_1_text.describe_methods(manifest)),
        "cautions": list(format_1_text.describe_cautions(config)),
        "config": convert_config(manifest),
        "provenance": manifest.provenance,
    }
