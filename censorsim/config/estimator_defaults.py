"""The keys of an estimator that depend on the study's design."""

from typing import Any

from censorsim.components.estimator import Estimator
from censorsim.config import factor_grid
from censorsim.config.schema import Config


def has_assumed_scale(estimator: Estimator) -> bool:
    """Return whether `estimator` is a plug-in whose keys do not determine its scale."""
    has_scale = estimator.explicit_keys.get("coefficient_scale") or estimator.truth == "mean"
    return "estimands" in estimator.model.terms and not has_scale


def resolve_estimator(config: Config, estimator: Estimator) -> Estimator:
    """Expand blocks and resampled categories, and give a plug-in the scale of a hazard design."""
    keys: dict[str, Any] = {}
    if estimator.covariates and config.get_blocks().keys() & set(estimator.covariates):
        sizes = factor_grid.compute_max_block_sizes(config)
        members = factor_grid.expand_blocks(estimator.covariates, sizes)
        keys["covariates"] = list(dict.fromkeys(members))
    groups = config.resampled_groups
    for key in ("covariates", "strata") if groups else ():
        if names := keys.get(key, getattr(estimator, key)):
            terms = (term for name in names for term in groups.get(name, [name]))
            keys[key] = list(dict.fromkeys(terms))
    if config.hazard and has_assumed_scale(estimator):
        keys["coefficient_scale"] = "log_hazard_ratio"
    return estimator.replace_keys(**keys) if keys else estimator


def attach_variants(config: Config, variants: list[str]) -> Config:
    """Return `config` with each estimator's `variant`, which then determines its scale."""
    if not any(variants):
        return config
    estimators = list(map(Estimator.bind_variant, config.estimators, variants))
    inspected_names = {estimator.name for estimator in estimators if estimator.variant}
    names = config.assumed_scale_names
    updated = config.model_copy(update={"estimators": estimators})
    updated._assumed_scale_names = tuple(name for name in names if name not in inspected_names)
    return updated


def resolve_estimators(config: Config) -> Config:
    """Return a validated `config` with `resolve_estimator` applied to each estimator."""
    estimators = [resolve_estimator(config, estimator) for estimator in config.estimators]
    resolved = config.model_copy(update={"estimators": estimators})
    resolved._assumed_scale_names = tuple(e.name for e in config.estimators if has_assumed_scale(e))
    return resolved
