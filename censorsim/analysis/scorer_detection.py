"""Detects a call of `predict` by one of scikit-survival's scorers.

Its concordance and AUC scorers read `predict` as a risk score. Unlike its ensembles they ignore
`_predict_risk_score`, and they pass nothing but X, so only the call stack identifies them.
"""

from types import FrameType

SCORER_FUNCTION = ("sksurv.metrics", "_do_predict")
# These return the last estimator's predictions unchanged. Any other caller may compute with them.
FORWARDING_MODULES = ("sklearn.pipeline", "sklearn.model_selection._search")


def is_called_by_risk_scorer(frame: FrameType | None) -> bool:
    """Whether the function that runs in `frame` returns its result to such a scorer."""
    while frame and (frame := frame.f_back):
        module = frame.f_globals.get("__name__")
        if module not in FORWARDING_MODULES:
            return (module, frame.f_code.co_name) == SCORER_FUNCTION
    return False
