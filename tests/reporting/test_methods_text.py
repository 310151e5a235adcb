"""The methods paragraph."""

import pytest
from support import CONFIGS, run_study

from censorsim.config.loader import read_study
from censorsim.expressions.vocabulary import DRAWS
from censorsim.metrics.results import open_results
from censorsim.reporting.methods_text.distributions import (
    DISTRIBUTION_TEMPLATES,
    describe_expression,
)
from censorsim.reporting.methods_text.results import build_methods_paragraph
from censorsim.reporting.methods_text.study import describe_study


def test_distribution_templates_cover_every_draw_and_parameter():
    assert {name: len(draw.parameters) for name, draw in DRAWS.items()} == {
        name: description.count("{}") for name, description in DISTRIBUTION_TEMPLATES.items()
    }


@pytest.mark.parametrize(
    ("expression", "description"),
    [
        ("normal()", "standard normal"),
        ("normal(sd=s, mean=-1)", "normal with mean -1 and SD s"),
        ("centred(exponential(1/2))", "exponential with mean 0.5, less its mean"),
        ("bernoulli(expit(x1))", "bernoulli(expit(x1))"),
        ("x1**2 - 2 * lognormal(0, 1) + normal(0, 1)", "x1^2 − 2·lognormal(0, 1) + N(0, 1)"),
    ],
)
def test_describe_expression_returns_distribution_name_or_formula(expression, description):
    assert describe_expression(expression) == description


def test_describe_study_aft_design_gives_model_and_censoring():
    study = read_study(CONFIGS / "aft.yaml")
    parts = describe_study(study.config, len(study.scenarios), "τ = 9")
    text = " ".join(sentence for part in parts.values() for sentence in part)
    for part in (
        "log T = 2 + x1 + x2 + x3 + ε, where x1 was Bernoulli with probability 0.5",
        "x2 and x3 were independent and standard normal",
        "standard Gumbel for maxima (Gumbel)",
        "C was uniform on (0, τ), with τ = 9.",
    ):
        assert part in text


def test_methods_with_labels_uses_them_and_only_reported_measures(tmp_path):
    run_study(
        tmp_path,
        factors={"s": [1, 2]},
        error="normal(0, s)",
        estimators=["wls", "bj", {"use": "sdt", "replicates": 10}],
        labels={"emp_se": "SE", "wls": "Stute", "x1": "β₁", "s": "noise"},
        tables=[{"measures": ["bias", "emp_se"]}],
    )
    text = build_methods_paragraph(open_results(tmp_path / "out"))
    assert text.endswith("true value (bias) and the standard deviation of the estimates (SE).")
    for part in ("1 + 2·x1 − x2", "x1 (β₁)", "noise (s = 1 or 2)", "(10 for sdt)", "Stute to z"):
        assert part in text
    assert "wls" not in text and "E[y" not in text
