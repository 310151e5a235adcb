"""The Buckley–James estimator: impute censored rows by their conditional means, refit, repeat."""

from dataclasses import replace

import numpy as np

from censorsim.components.estimator import Estimator
from censorsim.data.arrays import Array
from censorsim.data.fit import Fit
from censorsim.data.sample import Sample
from censorsim.estimators.context import Context
from censorsim.estimators.inference import add_standard_errors
from censorsim.estimators.kaplan_meier import get_identity_order
from censorsim.estimators.linear import (
    COLLINEAR,
    COLLINEAR_EVENTS,
    get_unweighted_basis,
    prepare_linear,
)
from censorsim.estimators.rounded_times import get_spread_sample
from censorsim.kernels import buckley_james as imputation
from censorsim.kernels.buckley_james import IterationState

# A smoother's λ is selected at these iterations, and is fixed otherwise so that the fit converges.
RETUNING_ITERATIONS = (1, 2, 4, 7, 11, 16)
# Finished replicates stay in the batch until dropping them is worth preparing the model again.
MAX_FINISHED_PROPORTION = 0.3


def get_smoother_df(estimator: Estimator, fit: Fit) -> Array:
    """Return the degrees of freedom that the residual variance allows for: a smoother's, or 0."""
    return fit.df if estimator.model.smooths and fit.df is not None else np.zeros(len(fit.fitted))


class Imputer:
    """Iterates from an initial fit to each replicate's imputed response, `state.response`."""

    def __init__(
        self, estimator: Estimator, data: Sample, context: Context, initial_fit: Fit
    ) -> None:
        self.estimator, self.data, self.context = estimator, data, context
        self.max_iterations = estimator.correction_settings.iterations
        count, fitted = len(data.z), initial_fit.fitted
        self.tuning = np.zeros(count) if initial_fit.tuning is None else initial_fit.tuning.copy()
        self.order = get_identity_order(*data.z.shape).copy()
        self.state = IterationState(
            response=data.z.copy(),
            fitted=fitted.copy(),
            checkpoint=fitted.copy(),
            response_sum=np.zeros(data.z.shape),
            cycle_steps=np.zeros(count),
            steps=np.zeros(count),
            converged=np.ones(count),
            model_df=get_smoother_df(estimator, initial_fit).copy(),
            imputed_variance=np.zeros(count),
            scale=np.zeros(count),
        )
        is_exact = (fitted == data.z) | (~data.event & (fitted > data.z))
        self.finished = data.event.all(axis=1) | context.get_failure_mask() | is_exact.all(axis=1)
        self.kernel_arguments = data.z, data.event, self.order, self.finished

    def iterate_linear(self) -> None:
        """Run all iterations of the linear model in one kernel call."""
        q = get_unweighted_basis(self.data).q
        imputation.iterate_linear(q, *self.kernel_arguments, self.max_iterations, tuple(self.state))

    def iterate(self) -> None:
        """Run the iterations for any model, refitting it through its `Fitter`."""
        estimator, model, state = self.estimator, self.estimator.model, self.state
        finished, batch, fitter, iteration = self.finished, self.data, None, 0
        indices = np.arange(len(finished))
        while not finished.all():
            if finished[indices].mean() >= (1e-9 if model.slow else MAX_FINISHED_PROPORTION):
                is_active = ~finished[indices]
                indices, batch, fitter = indices[is_active], batch.take(is_active), None
            fitter = fitter or model.load()(estimator, batch, None, self.context.take(indices))
            imputation.impute_responses(*self.kernel_arguments, tuple(state))
            iteration += 1
            should_retune = model.smooths and iteration in RETUNING_ITERATIONS
            tuning = None if should_retune else self.tuning[indices]
            fit = fitter(state.response[indices], tuning, state.imputed_variance[indices])
            state.model_df[indices] = get_smoother_df(estimator, fit)
            if fit.tuning is not None:
                is_active = ~finished[indices]
                self.tuning[indices[is_active]] = fit.tuning[is_active]
            fitted = np.ascontiguousarray(fit.fitted)
            imputation.apply_steps(indices, fitted, self.max_iterations, finished, tuple(state))


def fit_events(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the model to the events, and record whether a collinearity holds only among them."""
    prepare_model = estimator.model.load()
    fit = prepare_model(estimator, data, data.event.astype(float), context)(data.z)
    if collinear_ids := {key for key, failure in context.failures.items() if failure == COLLINEAR}:
        all_rows_context = Context(context.ids)
        prepare_model(estimator, data, None, all_rows_context)
        event_only_ids = collinear_ids - all_rows_context.failures.keys()
        context.failures.update(dict.fromkeys(event_only_ids, COLLINEAR_EVENTS))
    return fit


def fit_buckley_james(estimator: Estimator, data: Sample, context: Context) -> Fit:
    """Fit the estimator's model by Buckley–James iteration, starting from its fit to the events."""
    if spread := get_spread_sample(estimator, data):
        # Events keep their times, so that the fit without censoring is least squares.
        data = data.replace_arrays(z=np.where(data.event, data.z, spread.z))
    if estimator.model.censored_function:
        return estimator.model.load_censored_function()(estimator, data, context, None)
    prepare_model, step_context = estimator.model.load(), context.take(slice(None))
    initial_fit = fit_events(estimator, data, step_context)
    imputer = Imputer(estimator, data, context, initial_fit)
    if prepare_model is prepare_linear:
        imputer.iterate_linear()
    else:
        imputer.iterate()
    fit = prepare_model(estimator, data, None, context)(imputer.state.response, imputer.tuning)
    if estimator.se != "none" and estimator.model.terms and not estimator.target:
        model_df = get_smoother_df(estimator, fit)
        fit = add_standard_errors(estimator, data, step_context, fit, model_df, imputer.order)
    convergence = {"iterations": imputer.state.steps, "converged": imputer.state.converged}
    return replace(fit, extras=initial_fit.extras | fit.extras | convergence)
