"""What the design's own model predicts for a row from its covariates and smooth variables.

Latent, shared and auxiliary variables are averaged over, unless the observed ones determine them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import islice
from typing import Any

import numpy as np

from censorsim.config.scenario import Design
from censorsim.data.arrays import Array
from censorsim.data.prediction import Prediction
from censorsim.expressions.study_syntax import Tree, find_variables, is_random, substitute
from censorsim.expressions.trees import walk_tree
from censorsim.plugins.supervisor import Supervisor
from censorsim.simulation.elementary_functions import KERNEL_FUNCTIONS
from censorsim.simulation.exceedance import compute_exceedance, standardize_draws
from censorsim.simulation.hazard import compute_cumulative_hazard, compute_predictor
from censorsim.simulation.hazard_form import split_hazard
from censorsim.simulation.marginalization import Definitions, DrawExtractor, iter_nodes
from censorsim.simulation.omitted_variables import (
    average_over_latent,
    find_determined_variables,
    get_definitions,
)
from censorsim.simulation.population import SimulatedRows, draw_rows
from censorsim.simulation.quasi_random import QuasiRandomGenerator
from censorsim.simulation.sampling import evaluate
from censorsim.simulation.scales import fold_constants
from censorsim.simulation.smooth_terms import has_true_risk

NODE_COUNTS = (6, 9, 14, 20, 31, 46, 69, 104, 155, 232, 349, 524)  # For each continuous draw.
MAX_NODES = 4096  # For all draws together.
QUADRATURE_TOLERANCE = 2e-4  # The largest change in a probability under the next two rules.
PILOT_ROWS, CHECKED_ROWS, PILOT_STREAM = 1024, 32, 19
REFERENCE_PROBABILITIES = (np.arange(16) + 0.5) / 16


@dataclass(frozen=True)
class TrueModel:
    """The distribution of T given the observed variables."""

    design: Design  # Any `hazard` includes Xβ + f, and may use the names in `definitions`.
    response: Tree | None  # The tree of y for `compute_exceedance`, without `hazard`.
    definitions: Definitions  # The variables that are averaged over.
    observed_names: tuple[str, ...]
    node_count: int = NODE_COUNTS[0]

    def compute_conditional_survival(self, variables: Mapping[str, Any], times: Array) -> Array:
        """Return P(T > `times`) given the values of `definitions` too."""
        if self.response is None:
            return KERNEL_FUNCTIONS.exp(-compute_cumulative_hazard(self.design, variables, times))
        thresholds = np.log(times) if self.design.log else times
        return compute_exceedance(self.response, variables, thresholds)

    def compute_survival(self, rows: SimulatedRows, times: Array) -> Array:
        """Return P(T > `times`) as (replicate, row, time), one replicate at a time."""
        survival = np.empty((*rows.y.shape, len(times)))
        for index, output in enumerate(survival):
            observed = {name: rows.variables[name][index, :, None] for name in self.observed_names}
            if not self.definitions:
                output[:] = self.compute_conditional_survival(observed, times)
                continue
            output[:], total_weight = 0.0, 0.0
            for variables, weight in iter_nodes(self.definitions, observed, self.node_count):
                output += weight * self.compute_conditional_survival(variables, times)
                total_weight = total_weight + weight
            output /= total_weight
        return survival


def build_response_tree(design: Design) -> Tree:
    """Return the tree of a row's hazard, or without `hazard` that of y."""
    terms = (t if name == "intercept" else ("multiply", t, name) for name, t in design.beta)
    predictor = reduce(lambda total, term: ("add", total, term), terms, design.f or 0.0)
    if design.hazard is None:
        return ("add", predictor, design.error)
    return ("multiply", design.hazard, ("exp", predictor))


def find_hidden_inputs(trees: list[Tree], hidden: dict[str, Tree]) -> set[str]:
    """Return the `hidden` variables that `trees` use, directly or through other hidden ones."""
    names = set().union(*map(find_variables, trees))
    for name, tree in reversed(hidden.items()):
        if name in names:
            names |= find_variables(tree)
    return names & hidden.keys()


def build_true_model(design: Design) -> TrueModel | None:
    """Return the model, or None if an observed variable depends on a hidden one that affects T."""
    known = find_determined_variables(design, {"i", *design.covariates, *design.smooth_names})
    definitions, tree = get_definitions(design), fold_constants(build_response_tree(design))
    hidden = {name: value for name, value in definitions.items() if name not in known}
    inputs = find_hidden_inputs([tree], hidden)
    if inputs & find_hidden_inputs([definitions[k] for k in known & definitions.keys()], hidden):
        return None
    hidden = {name: value for name, value in hidden.items() if name in inputs}
    # A variable that is used once is inlined, so that its draw may get a closed form.
    for name in reversed(list(hidden)):
        if sum(node == name for t in (tree, *hidden.values()) for node in walk_tree(t)) == 1:
            replacement = {name: hidden.pop(name)}
            tree = substitute(tree, replacement)
            hidden = {key: substitute(value, replacement) for key, value in hidden.items()}
    used_names = set().union(*map(find_variables, (tree, *hidden.values())))
    extractor, response = DrawExtractor(), None
    for name, value in hidden.items():
        extractor.definitions.append((name, extractor.extract_draws(standardize_draws(value))))
    tree = standardize_draws(tree)
    if design.hazard is None:
        response = extractor.reduce_to_closed_form(tree)
    elif inputs:
        design = replace(design, hazard=extractor.extract_draws(tree), beta=(), f=None)
    observed_names = used_names | design.used_variables
    return TrueModel(
        design, response, tuple(extractor.definitions), tuple(sorted(observed_names & known))
    )


@lru_cache(maxsize=16)
def draw_pilot(design: Design) -> tuple[SimulatedRows, Array]:
    """Return `CHECKED_ROWS` fixed rows, and the finite T's `REFERENCE_PROBABILITIES` quantiles."""
    rng = QuasiRandomGenerator(PILOT_STREAM)
    rows = draw_rows(design.separate_clusters(), rng, (1, PILOT_ROWS), Supervisor())
    y = rows.y[np.isfinite(rows.y)]
    quantiles = np.quantile(y if y.size else 0.0, REFERENCE_PROBABILITIES)
    indices = np.random.default_rng(0).permutation(PILOT_ROWS)[:CHECKED_ROWS]
    return rows.take((slice(None), indices)), np.exp(quantiles) if design.log else quantiles


@lru_cache(maxsize=16)
@np.errstate(all="ignore")
def find_true_model(design: Design) -> TrueModel | None:
    """Return the model with the smallest quadrature rule that converges, or None without one."""
    model = None if design.generate else build_true_model(design)
    if model is None or not model.definitions:
        return model
    rows, times = draw_pilot(design)
    observed = {name: rows.variables[name][0, :, None] for name in model.observed_names}
    results = []
    for index, node_count in enumerate(NODE_COUNTS):
        if any(islice(iter_nodes(model.definitions, observed, node_count), MAX_NODES, None)):
            break
        results.append(replace(model, node_count=node_count).compute_survival(rows, times))
        if index >= 2 and np.ptp(results[-3:], axis=0).max() < QUADRATURE_TOLERANCE:
            return replace(model, node_count=NODE_COUNTS[index - 2])
    return None


def describe_unknown_survival(design: Design) -> str:
    """Return why the true survival function is unknown, or "" if it is known."""
    if find_true_model(design):
        return ""
    if design.generate:
        return "a data function under `generate` does not state it"
    if build_true_model(design) is None:
        return "a covariate depends on a latent variable that also affects T"
    return "the numerical average over the design's unobserved draws does not converge"


def compute_risk_score(design: Design, model: TrueModel, rows: SimulatedRows) -> Array:
    """Return a score that is higher for an earlier event, as (replicate, row).

    If a row's variables act only through Xβ + f, that orders the curves. Otherwise they may cross,
    and the score is the mean probability of an event by the pilot's quantiles of T.
    """
    variables = find_variables(fold_constants(build_response_tree(design)))
    baseline = design.error if design.hazard is None else design.hazard
    if has_true_risk(design):
        beta = split_hazard(design)[1]
        return np.broadcast_to(compute_predictor(design.f, beta, rows.variables), rows.y.shape)
    if design.hazard is None and variables <= set(model.observed_names):
        location = build_response_tree(replace(design, error=0.0))
        if not (find_variables(baseline or 0.0) or is_random(location)):
            return np.broadcast_to(-evaluate(location, rows.variables, None, ()), rows.y.shape)
    return 1 - model.compute_survival(rows, draw_pilot(design)[1]).mean(axis=2)


@np.errstate(all="ignore")
def compute_true_prediction(design: Design, rows: SimulatedRows, times: Array | None) -> Prediction:
    """Return the true mean of y, a risk score and P(T > `times`) for `rows`.

    Args:
        design: The design from which `rows` were drawn.
        rows: The rows to predict.
        times: (time,): times from 0 on, on the scale of T, or None for no survival function.

    Returns:
        A prediction in which each kind that is unknown is None.
    """
    values = average_over_latent(design, rows.mean, rows.variables)
    mean = values if np.isfinite(values).any() else None
    if (model := find_true_model(design)) is None:
        return Prediction(mean, None if mean is None else -mean)
    survival = None if times is None else model.compute_survival(rows, np.asarray(times, float))
    return Prediction(mean, compute_risk_score(design, model, rows), survival)
