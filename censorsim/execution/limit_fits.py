"""An estimator's large-sample limit, from fits to pooled replicates of a scenario.

A large data set joins replicates of the scenario's own size. So `i`, every expression in n, fixed
covariates and the censoring have the same meaning as in the study.
"""

from collections import defaultdict

import numpy as np

from censorsim._utils.blas import ONE_BLAS_THREAD
from censorsim.components.estimator import Estimator
from censorsim.config.scenario import Scenario
from censorsim.data.arrays import Array
from censorsim.data.sample import Sample
from censorsim.errors import InputError
from censorsim.estimators.context import Context
from censorsim.estimators.fitting import estimate
from censorsim.execution.task_runner import build_sample
from censorsim.plugins.supervisor import Supervisor, TimeLimit
from censorsim.simulation.blocks import Block, group_by_row_count
from censorsim.simulation.censoring import censor
from censorsim.simulation.entry import draw_seen_rows
from censorsim.simulation.quasi_random import QuasiRandomGenerator

LIMIT_STREAM, LIMIT_FITTING_STREAM = 11, 12  # Random stream identifiers.


def pool_replicates(batches: list[Sample]) -> Sample:
    """Return one data set with the rows of all the replicates of `batches`."""
    parts, cluster_count = defaultdict(list), 0
    for batch in batches:
        arrays = batch.get_arrays()
        if (cluster := batch.response.cluster) is not None:
            counts = cluster.max(axis=1, keepdims=True) + 1
            arrays = arrays | {"cluster": cluster + cluster_count + counts.cumsum(axis=0) - counts}
            cluster_count += counts.sum()
        for name, array in arrays.items():
            parts[name].append(np.moveaxis(array, 0, -2).reshape(1, *array.shape[1:-1], -1))
    pooled = {name: np.concatenate(part, axis=-1) for name, part in parts.items()}
    return batches[0].replace_arrays(**pooled)


@ONE_BLAS_THREAD
@np.errstate(all="ignore")
def fit_pooled_samples(
    scenario: Scenario,
    estimator: Estimator,
    replicate_count: int,
    sample_count: int,
    supervisor: Supervisor,
) -> dict[str, Array]:
    """Fit `sample_count` independent data sets, each of `replicate_count` pooled replicates.

    Returns:
        The estimates by term, with NaN where the estimator gives none.

    Raises:
        InputError: If a fit fails, since a mean of the others could be biased.
    """
    if estimator.se == "bootstrap":
        estimator = estimator.replace_keys(se="none")
    terms = estimator.list_terms(scenario.columns, scenario.smooth_names)
    estimates = np.full((len(terms), sample_count), np.nan)
    timeout = (estimator.settings.get("timeout") or np.inf) * replicate_count
    for index in range(sample_count):
        rng = QuasiRandomGenerator(LIMIT_STREAM, index)
        rows = draw_seen_rows(scenario.design, rng, replicate_count, supervisor)
        block = Block(rows, censor(scenario, rows, rng, False))
        groups = (group for _, group in group_by_row_count(scenario.design, block))
        data = pool_replicates(
            [
                build_sample(g.rows, scenario.columns, g.response)
                for g in groups
                if g.response.z.size
            ]
        )
        ids, stream = np.array([index + 1]), (0, LIMIT_FITTING_STREAM)
        context = Context(ids, stream, supervisor=supervisor, time_limit=TimeLimit(timeout))
        fit, failures = estimate(estimator, data, context)
        for failure in failures.values():
            raise InputError(failure.reason)
        if fit.coef is not None:
            estimates[:, index] = fit.coef[0]
    return dict(zip(terms, estimates, strict=True))
