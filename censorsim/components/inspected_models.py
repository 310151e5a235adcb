"""The records of users' models whose properties are known only after their code is loaded."""

from dataclasses import replace

from censorsim.components.kinds import CoefficientScale, ResponseKind
from censorsim.components.models import USER_CODE_MODELS, Model

SURVIVAL_MODEL = replace(
    USER_CODE_MODELS["plugin"],
    function="estimators.survival_models:fit_survival_model",
    description="the survival estimator",
    revision=1,
    terms=(),
    response_kinds=frozenset({ResponseKind.RIGHT_CENSORED, ResponseKind.CLUSTERED}),
)
# By `Estimator.variant`: the form of the model, and the kind of its coefficients if it has any.
INSPECTED_MODELS: dict[str, Model] = {
    "survival": SURVIVAL_MODEL,
    "survival_location": replace(SURVIVAL_MODEL, terms=("covariates", "t")),
    "survival_hazard": replace(
        SURVIVAL_MODEL, terms=("covariates", "t"), scale=CoefficientScale.LOG_HAZARD_RATIO
    ),
    "regressor_location": replace(
        USER_CODE_MODELS["regressor"], terms=("intercept", "covariates", "t"), needs_rows=False
    ),
}
