"""Cautions that are reported with a fit to real data."""

from collections.abc import Iterator, Sequence

import numpy as np

from censorsim.analysis.fitting import Analysis
from censorsim.analysis.hazards import has_hazard_scale
from censorsim.analysis.response_columns import get_row_weights
from censorsim.components.estimator import NAIVE_KEYS, Estimator
from censorsim.components.kinds import ResponseKind
from censorsim.components.measures import FROM_COEF
from censorsim.data.response import Response
from censorsim.data.sample import Sample
from censorsim.estimators.kaplan_meier import check_follow_up, estimate_curve
from censorsim.reporting.methods_text.study import describe_tail_handling, describe_unconverged_fit


def describe_follow_up(estimator: Estimator, data: Sample) -> Iterator[str]:
    """Yield a caution if follow-up is too short for the Kaplan–Meier weights of `estimator`."""
    is_left = data.response.kind == ResponseKind.LEFT_CENSORED
    if is_left or data.response.weights is not None:  # The rows that its curve is estimated from.
        rows = np.repeat(np.arange(data.z.size), get_row_weights(data.response))
        response = Response((-data.z if is_left else data.z)[:, rows], data.event[:, rows])
        data = Sample((), np.empty((1, 0, len(rows))), None, response)
    curve = estimate_curve(data, "time", estimator.settings["largest"])
    tail_mass, is_too_short = check_follow_up(data, curve)
    if not is_too_short[0]:
        return
    if tail_mass[0]:
        tail = f"{tail_mass[0]:.0%} of the Kaplan–Meier curve lies past the last event"
    else:  # The largest time happens to be an event, and inherits the tail.
        last_event_mass = curve.weights.max() / curve.weights.size
        tail = f"{last_event_mass:.0%} of the Kaplan–Meier curve lies past every event but the last"
    problem = (
        "Left censoring is heavy. For the negated values," if is_left else "Follow-up is short:"
    )
    yield f"{problem} {tail}. {estimator.name} {describe_tail_handling(estimator)}"


def collect_cautions(analyses: Sequence[Analysis], data: Sample) -> Iterator[str]:
    """Yield the cautions on the fits: known biases, short follow-up and non-convergence."""
    for analysis in analyses:
        estimator, correction = analysis.estimator, analysis.estimator.correction
        for kind in sorted(estimator.ignored_kinds & data.response.kinds):
            key = ": ".join(NAIVE_KEYS[kind])
            yield f"{estimator.name} has `{key}`, so it does not allow for {kind}."
        if correction and correction.caveat:
            yield f"{estimator.name}: {correction.caveat}"
        if correction and correction.uses_censoring_curve:
            yield from describe_follow_up(estimator, data)
        yield from estimator.model_settings.describe_caveats(estimator.name)
        if (warning := analysis.scores.get("warning")) and not analysis.scores.get("warned"):
            yield f"{estimator.name}: {warning}."
        if analysis.scores.get("converged") == 0:
            yield f"{estimator.name} did not converge; {describe_unconverged_fit(estimator)}."


def describe_omitted_results(analyses: Sequence[Analysis], data: Sample) -> Iterator[str]:
    """Yield the reason for each score or test that this kind of response does not have."""
    kinds = data.response.kinds
    if ResponseKind.DELAYED_ENTRY in kinds and any(each.has_fitted_values for each in analyses):
        yield "There is no rank loss, since truncated residuals are not comparable between rows."


def describe_missing_predictions(analyses: Sequence[Analysis]) -> Iterator[str]:
    """Yield an explanation for each estimator that has no fitted values."""
    for analysis in (analysis for analysis in analyses if not analysis.has_fitted_values):
        name = analysis.estimator.name
        has_risk = FROM_COEF not in analysis.fit.extras and np.isfinite(
            analysis.scores.get("cv_concordance", np.nan)
        )
        if has_hazard_scale(analysis.estimator) or has_risk:
            yield f"{name} predicts a risk score, which is higher for an earlier event, not a time."
        elif FROM_COEF in analysis.fit.extras:
            yield (
                f"{name} has no fitted values or predictions, since x @ coef need not estimate the "
                "mean. Return `predict`, or set `truth: mean` if its coefficients are the mean's."
            )
        else:
            yield (
                f"{name} has no fitted values, predictions or cross-validated scores, since it "
                "returns neither `predict` nor a coefficient for every term."
            )
