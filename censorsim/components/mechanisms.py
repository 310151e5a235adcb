"""The censoring mechanisms."""

from dataclasses import dataclass

from censorsim.components.base import Component


@dataclass(frozen=True, kw_only=True)
class Mechanism(Component):
    """A censoring mechanism. `function(scenario, rows, rng, strict)` returns z and `event`."""

    has_censoring_time: bool = False  # True right censoring, at a time that the key `time` may set.
    calibrated: bool = True  # It needs a pilot sample of the response, which is its main cost.


MECHANISMS = {
    "independent": Mechanism(
        "simulation.censoring:censor_independent", "z = min(y, C)", has_censoring_time=True
    ),
    "bernoulli": Mechanism(
        "simulation.censoring:censor_bernoulli",
        "the censoring indicator is a coin, and a censored row gets a normal draw below its y",
    ),
    "flag": Mechanism(
        "simulation.censoring:censor_flag",
        "the censoring indicator is a coin and z = y",
        calibrated=False,
    ),
}
