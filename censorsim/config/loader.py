"""Reading and validating a study, so that every error is reported before any work starts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from censorsim import limits
from censorsim._utils.files import compute_digest, read_text
from censorsim.components.base import resolve
from censorsim.components.field_types import format_pydantic_error
from censorsim.config.estimator_defaults import resolve_estimators
from censorsim.config.factor_grid import DesignError, fill_scenario_defaults
from censorsim.config.factor_references import resolve_factor_references, validate_bound_estimators
from censorsim.config.figure_schema import FIGURE_KINDS
from censorsim.config.observation import VISITS
from censorsim.config.published_values import Printed, UnmatchedRows, read_printed
from censorsim.config.resampling import RESAMPLE, TABLE_READER, Resample
from censorsim.config.scenario import Scenario, build_scenarios, list_design_columns
from censorsim.config.schema import SECTION_MODELS, Config, Visits
from censorsim.config.validation.factors import validate_scenario_specs
from censorsim.config.validation.study import (
    validate_design_columns,
    validate_size_limits,
    validate_study,
)
from censorsim.config.vary import expand_varied_estimators
from censorsim.config.yaml_document import Document, ValidationIssue, parse_document
from censorsim.errors import InputError, format_suggestion


@dataclass(frozen=True)
class Study:
    """A validated study with its scenarios."""

    document: Document
    config: Config
    scenarios: tuple[Scenario, ...]
    printed: tuple[Printed, ...]  # The rows of `published` that match the study.
    digest: str = ""  # Hash of the file's keys, before overrides.
    overrides: dict[str, int] = field(default_factory=dict)  # Only those that differ from the file.
    functions: dict[str, Any] = field(default_factory=dict)  # Pickled functions, by target.
    unmatched_printed: tuple[UnmatchedRows, ...] = ()

    @property
    def directory(self) -> Path:
        """The directory against which the study's relative paths resolve."""
        return self.document.path.absolute().parent


def list_resampled_files(study: Study) -> list[Path]:
    """Return the absolute paths of the data files whose rows `study` resamples."""
    return [study.directory / resample.file] if (resample := study.config.resample) else []


def load_resampled_table(
    config: Config, document: Document, issues: list[ValidationIssue]
) -> Config:
    """Return `config` with the rows of its resampled file, whose terms the other keys may name.

    Raises:
        InputError: With the earlier `issues`, if the entry or its file is invalid.
    """
    for name, entry in config.covariates.items():
        if isinstance(entry, Resample) and name != "resample":
            message = "name this entry `resample`. A study can resample one file."
            raise document.build_input_error([*issues, (("covariates", name), message)])
    if not config.resample:
        return config
    try:
        table = resolve(TABLE_READER)(config.resample, document.path.parent)
    except DesignError as error:
        raise document.build_input_error([*issues, error.args]) from None
    return config.attach_resampled_table(table)


def convert_pydantic_error(error: Any) -> ValidationIssue:
    """Convert one pydantic error to an issue. An unknown key gets a hint at its likely cause."""
    key_path = error["loc"]
    if error["type"] == "missing" and (key_path[0], key_path[-1]) == ("figures", "kind"):
        return key_path, f"is missing. Choose from: {', '.join(FIGURE_KINDS)}."
    if error["type"] != "extra_forbidden":
        return key_path, format_pydantic_error(error)
    key = key_path[-1]
    parent_model = SECTION_MODELS[key_path[0]] if len(key_path) > 1 else Config
    parent_model = Resample if key_path[:-1] == RESAMPLE else parent_model
    valid_keys = (Visits if key_path[:-1] == VISITS else parent_model).model_fields
    sections = [
        section
        for section, model in SECTION_MODELS.items()
        if section != "figures" and key in model.model_fields and key != "entry"
    ]
    hint = format_suggestion(key, valid_keys)
    if ":" in key:
        hint = "Put a space after the colon."
    elif key + "s" in valid_keys or key.removesuffix("s") in valid_keys:
        pass  # A table has `measures` and `terms`, and a figure has `measure` and `term`.
    elif sections:
        hint = f"It belongs under `{sections[0]}`: check the indentation."
    elif key in Config.model_fields:
        hint = "It belongs at the top level: check the indentation."
    return key_path, f"not a key. {hint}"


def drop_invalid_keys(data: Any, issues: list[ValidationIssue]) -> Any:
    """Drop or replace the keys and estimators that have `issues`, so that validation can continue.

    Returns:
        The remaining data, or None if a key on which the other keys depend is invalid.
    """
    invalid = {path[:2] if path[:1] == ("estimators",) else path[:1] for path, _ in issues}
    essential_keys = ("n", "factors", "scenarios", "covariates", "beta")
    if not isinstance(data, dict) or invalid & {(key,) for key in essential_keys}:
        return None
    if ("t",) in invalid and isinstance(data.get("t"), dict):  # Other keys use its names.
        return None
    remaining = {key: value for key, value in data.items() if (key,) not in invalid}
    remaining |= {key: "0" for key in ("t", "f", "error", "hazard") if (key,) in invalid}
    if isinstance(entries := remaining.get("estimators"), list):
        remaining["estimators"] = [
            {"name": f"estimator {index + 1}", "use": "wls"}
            if ("estimators", index) in invalid
            else entry
            for index, entry in enumerate(entries)
        ]
    return remaining


def validate_across_keys(config: Config, directory: Path) -> list[ValidationIssue]:
    """Return the issues that involve several keys. Those in `scenarios` take precedence."""
    issues = list(validate_scenario_specs(config))
    return issues or validate_study(fill_scenario_defaults(config), directory)


def validate_document(document: Document, issues: list[ValidationIssue]) -> Config:
    """Return the config of `document`, with the defaults of its scenarios filled in.

    Raises:
        InputError: With the earlier `issues` and all those found here, if there are any.
    """
    directory = document.path.parent
    try:
        config = Config.model_validate(document.data)
    except ValidationError as error:
        issues += map(convert_pydantic_error, error.errors()[:100])
        try:
            config = Config.model_validate(drop_invalid_keys(document.data, issues))
        except ValidationError:
            raise document.build_input_error(issues) from None
        config = load_resampled_table(config, document, issues)
        # Omit issues that may be side effects: a missing key or name may have just been dropped.
        further_issues = validate_across_keys(config, directory)
        if any(path[:1] == ("estimands",) for path, _ in issues):  # `kaplan_meier` needs them.
            further_issues = [issue for issue in further_issues if "`estimands`" not in issue[1]]
        issues += [
            (path, message)
            for path, message in further_issues
            if path and path[0] not in ("reference", "tables", "figures", "scenarios")
        ]
        if all(path[:1] not in (("estimators",), ("measures",)) for path, _ in issues):
            issues += [
                (path, message)
                for path, message in further_issues
                if path[:1] == ("tables",) and len(path) > 3
            ]
    else:
        config = load_resampled_table(config, document, issues)
        issues += validate_across_keys(config, directory)
    if issues:
        raise document.build_input_error(issues)
    return resolve_estimators(fill_scenario_defaults(config))


def validate_sample_sizes(config: Config, scenarios: tuple[Scenario, ...]) -> list[ValidationIssue]:
    """Check each distinct set of design columns against the smallest n that it occurs with."""
    designs = sorted((scenario.design for scenario in scenarios), key=lambda design: -design.n)
    for design in {design.blocks: design for design in designs}.values():
        columns = list_design_columns(config, design.covariates, bool(config.f))
        if issues := list(validate_design_columns(config, columns, design.smooth_names, design.n)):
            return issues
    return []


def apply_overrides(config: Config, replicates: int | None, seed: int | None) -> Config:
    """Validate and apply the overrides. `replicates` also replaces each estimator's own count."""
    changes: dict[str, Any] = {}
    for key, value in {"seed": seed, "replicates": replicates}.items():
        if value is None:
            continue
        try:
            validated = Config.model_validate({"n": 2, "estimators": "wls", key: value})
        except ValidationError as error:
            raise InputError(f"{key}: {format_pydantic_error(error.errors()[0])}") from None
        changes[key] = getattr(validated, key)
    if replicates is not None:
        changes["estimators"] = [
            estimator.replace_keys(replicates=None) if estimator.replicates else estimator
            for estimator in config.estimators
        ]
    return config.model_copy(update=changes)


def build_valid_scenarios(config: Config, document: Document) -> tuple[Scenario, ...]:
    """Return the scenarios of `config`, and raise `InputError` if one cannot be fitted."""
    try:
        scenarios = build_scenarios(config, document.path.absolute().parent)
    except DesignError as error:
        raise document.build_input_error([error.args]) from None
    if issues := list(validate_bound_estimators(config, scenarios)):
        raise document.build_input_error(issues)
    if not config.generate and (issues := validate_sample_sizes(config, scenarios)):
        raise document.build_input_error(issues)
    return scenarios


def derive_study(study: Study, config: Config, replicates: int) -> Study:
    """Return `study` with other factor values or fewer estimators, which `config` has."""
    config = apply_overrides(config, replicates, None)
    if issues := list(validate_size_limits(config)):
        raise study.document.build_input_error(issues)
    scenarios = build_valid_scenarios(config, study.document)
    return Study(study.document, config, scenarios, (), functions=study.functions)


def read_study(path: Path, replicates: int | None = None, seed: int | None = None) -> Study:
    """Read and validate a study file. `replicates` and `seed` override its keys."""
    document, issues = parse_document(read_text(path, limits.MAX_CONFIG_BYTES), path)
    return build_study(document, issues, replicates, seed)


def build_study(
    document: Document, issues: list[ValidationIssue], replicates: int | None, seed: int | None
) -> Study:
    """Validate `document`, expand it into scenarios and read its published values.

    Args:
        document: The parsed study.
        issues: Issues from parsing, which are reported together with those found here.
        replicates: Overrides the study's `replicates`, unless it is None.
        seed: Overrides the study's `seed`, unless it is None.

    Raises:
        InputError: If the study is invalid.
    """
    document = resolve_factor_references(expand_varied_estimators(document, issues), issues)
    original, path = validate_document(document, issues), document.path
    config = apply_overrides(original, replicates, seed)
    scenarios = build_valid_scenarios(config, document)
    try:
        published_path = path.parent / config.published if config.published else None
        printed, unmatched = read_printed(published_path, config) if published_path else ((), ())
    except ValueError as error:
        raise document.build_input_error([(("published",), str(error))]) from None
    overrides = {"seed": config.seed} if config.seed != original.seed else {}
    if (config.replicates, config.estimators) != (original.replicates, original.estimators):
        overrides["replicates"] = config.replicates  # type: ignore[assignment]
    source_digest = compute_digest(original.to_dict())
    return Study(
        document, config, scenarios, printed, source_digest, overrides, unmatched_printed=unmatched
    )


def load_stored_study(keys: dict[str, Any], path: Path) -> Study:
    """Rebuild a study from the `keys` in its manifest. Its code is resolved relative to `path`."""
    try:
        config = Config.model_validate(keys, context="typed")
    except ValueError:
        raise InputError(
            "This version of censorsim cannot regenerate the data of the stored study. "
            "Run the study again first."
        ) from None
    document = Document(path, None, {})
    config = load_resampled_table(config, document, [])
    scenarios = build_scenarios(config, path.absolute().parent)
    return Study(document, config, scenarios, ())
