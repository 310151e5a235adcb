"""The schema of `study.json` in format 1, with that format's defaults.

It is frozen: it describes files that already exist, so it must not follow changes to `Config`.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

PRESET_NAMES = ("sdt", "wls", "ss", "ffnn", "bj", "bj_ss", "tobit")
MODEL_NAMES = ("linear", "spline", "network")


class Format1Record(BaseModel):
    """The base of the records below."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Format1Estimator(Format1Record):
    """An estimator. A preset was stored with its `name`, `correction` and `model` filled in."""

    name: str
    use: str | None = None
    correction: str | None = None
    model: str | None = None
    options: dict[str, Any] = {}
    replicates: int | None = None
    timeout: float | None = None
    se: Literal["robust", "formula", "bootstrap", "none"] = "robust"
    resamples: int = 200
    order: Literal["time", "rows"] = "time"
    largest: Literal["event", "censored"] = "event"
    iterations: int | None = None
    smoothing: Literal["gcv", "reml"] | float = "gcv"
    units: int = 20
    hidden: list[int] | None = None
    epochs: int = 1000
    holdout: float = 0.15
    early_stopping: bool = True
    select: Literal["holdout", "all_rows"] = "holdout"
    extra_inputs: list[Literal["event", "synthetic"]] = []

    @property
    def kind(self) -> str:
        """The name of a built-in model, "regressor" or "plugin"."""
        if self.use and self.use not in PRESET_NAMES:
            return "plugin"
        return self.model if self.model in MODEL_NAMES else "regressor"


class Format1Censoring(Format1Record):
    """The key `censoring`."""

    level: list[float] | None = None
    mechanism: Literal["independent", "bernoulli", "flag"] = "independent"
    time: str | None = None


class Format1Precision(Format1Record):
    """The key `replicates`, as a stopping rule."""

    max: int
    measure: str = "true_mse"
    relative_mcse: float


class Format1Table(Format1Record):
    """An item of the key `tables`."""

    title: str | None = None
    measures: list[str]
    rows: list[str] | None = None
    columns: list[str] | None = None
    estimators: list[str] | None = None
    terms: list[str] | None = None


class Format1Config(Format1Record):
    """The keys of the study file."""

    title: str | None = None
    seed: int = 1
    replicates: int | Format1Precision = 1000
    n: list[int]
    factors: dict[str, list[Any]] = {}
    covariates: dict[str, str] = {}
    beta: dict[str, str] = {}
    t: str | None = None
    f: str | None = None
    error: str | None = None
    generate: str | None = None
    censoring: Format1Censoring = Format1Censoring()
    test_rows: int = 0
    estimators: Annotated[list[Format1Estimator], Field(min_length=1)]
    reference: str | None = None
    published: str | None = None
    tables: list[Format1Table] | None = None

    @property
    def levels(self) -> dict[str, list[Any]]:
        """Each factor's values. The censoring level is None where `time` alone determines it."""
        default_level = None if self.censoring.time else 0.0
        return {"n": self.n, "censoring": self.censoring.level or [default_level], **self.factors}


class Format1Scenario(Format1Record):
    """A resolved scenario."""

    factors: dict[str, Any]
    key: str
    stream: str
    checksum: str
    columns: list[str]
    truth: dict[str, float]
    grid: list[float] | None
    centred: bool  # Whether the mean of the error was subtracted.


class Format1Printed(Format1Record):
    """A published value."""

    table: str = ""
    factors: dict[str, Any]
    estimator: str
    term: str = ""
    measure: str
    printed: str
    scale: float = 1.0
    runs: int


class Format1Manifest(Format1Record):
    """The whole file, except the key `format`."""

    name: str
    config: Format1Config
    scenarios: list[Format1Scenario]
    estimator_keys: list[str]
    printed: list[Format1Printed]
    source: str
    provenance: dict[str, Any]

    @property
    def is_centred(self) -> bool:
        """Whether the error was centred in any scenario. Format 1 did so implicitly."""
        return any(scenario.centred for scenario in self.scenarios)
