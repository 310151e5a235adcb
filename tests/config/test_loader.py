"""Reading a study file: equivalent spellings, error messages and arbitrary input."""

import json
import re

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CONFIGS, LINEAR, build_study_plan, run_cli, write_study

from censorsim import InputError, examples

VALID_STUDY = """\
seed: 1
replicates: 1000
n: 50
covariates:
  x1: uniform(0, 1)
beta: {x1: -0.5}
t: uniform(0, 6)
f: t**2
error: normal(0, 1)
censoring:
  level: [0.1, 0.25]
estimators:
  - wls
  - {use: ss, smoothing: 0.001}
"""


def compute_cache_keys(directory, text):
    """Return the fits' cache keys, equal only for equal data and fits, and the replicate count."""
    path = directory / "study.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    manifest = build_study_plan(path).manifest
    return manifest.get_keys(), manifest.replicates


@pytest.fixture(scope="module")
def baseline_keys(tmp_path_factory):
    return compute_cache_keys(tmp_path_factory.mktemp("baseline"), VALID_STUDY)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.001", "1e-3"),
        ("1000", "1e3"),
        ("1000", "1_000"),
        ("-0.5", "-.5"),
        ("-0.5", "−1/2"),
        ("n: 50", "n: 050"),
        ("n: 50", "n: [50.0]"),
        ("n: 50", 'n:\t"50"'),
        ("[0.1, 0.25]", "[25 %, 10%]"),
        ("wls", "WLS"),
        ("- wls", "- {name: no, correction: Stute, model: linear, se: robust}"),
        ("t**2", "t ^ 2.0"),
        ("t**2", ">\n  (t)\n  ^2"),
        ("normal(0, 1)", "Normal(sd=1.0)"),
        ("  level", "  mechanism: independent\n  level"),
        ("\n", "\r\n"),
        ("seed", "\ufeff---\nseed"),
        ("seed: 1\n", "factors:\nseed: 1   # é\n"),
        ("  x1:", "\u00a0\u00a0x1:"),
        ("{use: ss, smoothing: 0.001}", "{<<: {use: ss, smoothing: 5}, smoothing: 0.001}"),
    ],
)
def test_cache_keys_equivalent_spelling_are_unchanged(tmp_path, baseline_keys, old, new):
    assert old in VALID_STUDY
    assert compute_cache_keys(tmp_path, VALID_STUDY.replace(old, new)) == baseline_keys


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_cache_keys_windows_encoding_are_unchanged(tmp_path, baseline_keys, encoding):
    assert (
        compute_cache_keys(tmp_path, (VALID_STUDY + "# café\n").encode(encoding)) == baseline_keys
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [("seed: 1", "seed: 2"), ("-0.5", "0.5"), ("t**2", "t**3"), ("(0, 6)", "(0, 5)")],
)
def test_cache_keys_different_design_are_disjoint(tmp_path, baseline_keys, old, new):
    assert not compute_cache_keys(tmp_path, VALID_STUDY.replace(old, new))[0] & baseline_keys[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.1, 0.25]", "40", r"line 11: censoring.level: .*write 0.4 or 40%"),
        ("[0.1, 0.25]", "100%", "below 1"),
        ("[0.1, 0.25]", "[0.1, 10%]", "listed twice"),
        ("[0.1, 0.25]", "0,25", "decimals with a point"),
        ("n: 50", "n: 50\nn: 60", "lines 3 and 4"),
        ("n: 50", "n: 50.5", "whole number"),
        ("n: 50", "n: 3", "too few"),
        ("1000", "1.000", "ambiguous"),
        ("replicates", "replicats", r"line 2: replicats: .*'replicates'"),
        ("- wls", "- use: wsl", r"line 13: estimators.use: .*'wls'"),
        ("- wls", "- {use: wls, smoothing: reml}", "does not apply"),
        ("- wls", "- {use: bj, se: formula}", "no formula"),
        ("- wls", "- ss", "two estimators"),
        ("- wls", "- gone.py:fit", "no file"),
        ("  level", "level", "belongs under `censoring`"),
        (
            "\n  x1: uniform(0, 1)",
            " {x1: uniform(0, 1)}",
            "Quote the expression, or use one line per key",
        ),
        ("{x1:", "{x2:", r"line 6: beta.x2: not a covariate.*x1"),
        ("t**2", "3t sin t", r"line 8: f: .*missing.*\n    3t sin t\n     \^"),
        ("t**2", "sin(t", "never closed"),
        ("t**2", "2(t + 1)", r"Write \* to multiply"),
        ("t**2", "log(t - 3)", r"line 8: f: is not a finite number .* t = "),
        ("t**2", "sine(t)", "'sin'"),
        ("t**2", "tt", "'tt' is not known"),
        ("t**2", "normal(0, 1)", "cannot be random"),
        ("t**2", "__import__('os').system('true')", "not part of the language"),
        ("t**2", "t.real", "not part of the language"),
        ("t**2", "open(t)", "not a function"),
        ("t**2", "t if t else 1", "missing"),
        ("normal(0, 1)", "normal(0, -1)", "line 9: error: .*impossible"),
        ("normal(0, 1)", "normal(0, 1, 2)", r"normal\(mean, sd\)"),
        ("normal(0, 1)", "centred(exp(x1 * normal(0, 1)))", "cannot be centred"),
        ("normal(0, 1)", "rexp(2)", r"Write exponential\(1/2\)"),
        ("normal(0, 1)", "rgamma(n, 3, rate=4)", r"Write gamma\(3, 1/4\)"),
        ("normal(0, 1)", "rweibull(n, 2, 5)", r"Write 5 \* weibull\(2\)"),
        ("normal(0, 1)", "exponential(rate=2)", "scale is 1/rate"),
        (
            "- wls",
            "- {use: wls, truth: median}",
            "line 13: estimators.truth: 'median' is not known",
        ),
        ("- wls", "- {use: wls, truth: {x2: 1}}", "line 13: .*x2: not one of its terms"),
        ("- wls", "- {use: wls, truth: {x1: t}}", "line 13: .*not a number or a numeric factor"),
        ("t: uniform(0, 6)\nf: t**2\n", "", "a spline needs `t`"),
        ("  x1: u", "\tx1: u", "line 5: a tab"),
        ("normal(0, 1)", "centred(abs(cauchy()))", "line 9: error: its mean is infinite"),
        ("- wls", "- leurgans", "is a correction"),
        ("seed: 1", "tables: {measures: test_mse}", "needs `test_rows`"),
        ("seed: 1", "seed: [1", "not valid YAML"),
        ("seed: 1", "factors: {t: [1]}", "taken"),
        ("seed: 1", "reference: wsl", "'wls'"),
        ("seed: 1", "published: gone.csv", "cannot be read"),
        ("1000", "{max: 900, measure: test_mse, relative_mcse: 1%}", "needs `test_rows`"),
        (VALID_STUDY, "", "line 1: the file is empty"),
        (VALID_STUDY, "just words", "expected keys and values"),
    ],
)
def test_study_invalid_input_reports_line_and_cause(tmp_path, old, new, message):
    assert old in VALID_STUDY
    with pytest.raises(InputError, match=message):
        compute_cache_keys(tmp_path, VALID_STUDY.replace(old, new))


def test_run_several_errors_reports_all_and_writes_nothing(tmp_path):
    text = VALID_STUDY.replace("replicates", "replicats").replace("wls", "wsl").replace("t**2", "u")
    (tmp_path / "s.yaml").write_text(text.replace("0.25", "25"))
    error = run_cli("run", "s.yaml", status=2, cwd=tmp_path).stderr
    assert re.findall(r"s.yaml, line (\d+)", error) == ["2", "8", "11", "13"]
    assert not (tmp_path / "results").exists()


EXPRESSION_TOKENS = [
    *"()+-*/^%<>=,.t1 ",
    "x1",
    "**",
    " and ",
    "not ",
    "normal(",
    "log(",
    "where(",
    "1e308",
    "sd=",
    "gamma(",
    "centred(",
    "rexp(",
    "0",
    "binomial(",
]
expressions = st.one_of(
    st.text(max_size=30), st.lists(st.sampled_from(EXPRESSION_TOKENS), max_size=14).map("".join)
)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-5, 99),
    st.floats(),
    st.text(max_size=8),
    st.sampled_from(["wls", "ss", "x1", "10%", "a:b"]),
)
inner_keys = st.one_of(
    st.text(max_size=4),
    st.sampled_from(
        [
            "use",
            "name",
            "level",
            "time",
            "x1",
            "max",
            "measures",
            "options",
            "hidden",
            "model",
            "smoothing",
        ]
    ),
)
nested_values = st.recursive(
    scalars,
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(inner_keys, children, max_size=3)
    ),
    max_leaves=6,
)


def assert_plans_or_raises_input_error(directory, text):
    try:
        assert compute_cache_keys(directory, text)[0]
    except InputError as error:
        assert "study.yaml" in str(error)


@pytest.mark.slow
@settings(max_examples=750)
@given(expressions)
def test_study_arbitrary_expression_plans_or_raises_input_error(tmp_path, text):
    study = VALID_STUDY.replace("[0.1, 0.25]", "0.25")  # Each level costs one calibration.
    assert_plans_or_raises_input_error(tmp_path, study.replace("normal(0, 1)", json.dumps(text)))


@pytest.mark.slow
@settings(max_examples=500)
@given(
    st.sampled_from(
        [*LINEAR, "factors", "tables", "t", "generate", "published", "reference", "title"]
    ),
    nested_values,
)
def test_study_arbitrary_value_plans_or_raises_input_error(tmp_path, key, value):
    assert_plans_or_raises_input_error(tmp_path, write_study(tmp_path, **{key: value}).read_text())


@pytest.mark.slow
@settings(max_examples=500)
@given(
    st.integers(0, len(VALID_STUDY)),
    st.integers(0, 6),
    st.binary(max_size=4) | st.text("[]{}:-&*!|>'\"\\#%?, \n\tU", max_size=5).map(str.encode),
)
def test_study_arbitrary_edit_plans_or_raises_input_error(tmp_path, offset, length, new):
    assert_plans_or_raises_input_error(
        tmp_path, VALID_STUDY.encode()[:offset] + new + VALID_STUDY.encode()[offset + length :]
    )


@pytest.fixture(scope="module")
def json_schema():
    return json.loads(examples.read_example_file(examples.SCHEMA_FILE_NAME))


def test_json_schema_shipped_file_is_current(json_schema):
    assert json.loads((CONFIGS / examples.SCHEMA_FILE_NAME).read_text()) == json_schema


def test_json_schema_accepts_shipped_studies_and_rejects_unknown_estimator(json_schema):
    validator_class = jsonschema.validators.validator_for(json_schema)
    validator_class.check_schema(json_schema)
    validator = validator_class(json_schema)
    for path in CONFIGS.glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_text()))
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(LINEAR | {"estimators": ["wsl"]})
