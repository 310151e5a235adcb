"""`CensoredRegressor` with other processes: joblib workers, R and a new interpreter."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import require_programs

from censorsim import CensoredRegressor, CensorsimError


def draw_trial(n):
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "age", "b"])
    time = np.exp(1 + x.a - x.b / 2 + np.sin(2 * x.age) + rng.normal(size=n) / 2)
    limit = rng.exponential(20, n)
    return x, np.rec.fromarrays([time <= limit, np.minimum(time, limit).round(1) + 0.1])


X, Y = draw_trial(80)


def test_grid_search_two_jobs_matches_one_job():
    pipeline = make_pipeline(StandardScaler(), CensoredRegressor(smooth=1, log=True))
    grid = {"censoredregressor__smoothing": np.array([1e3, 1e-3])}
    two, one = (GridSearchCV(pipeline, grid, cv=3, n_jobs=n).fit(X, Y) for n in (2, 1))
    assert two.best_params_ == {"censoredregressor__smoothing": 1e-3}  # The curve is a sine.
    assert [*two.cv_results_["mean_test_score"]] == [*one.cv_results_["mean_test_score"]]


def test_predict_r_function_raises_after_file_changes(tmp_path):
    require_programs("Rscript")
    file = tmp_path / "plugin.R"
    code = "fit <- function(d) list(predict = function(new) predict(lm(z ~ a + age + b, d), new))"
    file.write_text(code)
    model = CensoredRegressor(f"{file}:fit").fit(X, Y)
    np.testing.assert_allclose(model.predict(X + 1), LinearRegression().fit(X, Y.f1).predict(X + 1))
    file.write_text(code.replace("z ~", "2 * z ~"))
    with pytest.raises(CensorsimError, match="its code has changed"):
        model.predict(X)


def test_import_without_scikit_learn_fails_only_for_regressor():
    code = "import sys; sys.modules['sklearn'] = None; from censorsim import *; "
    code += "from censorsim import CensoredRegressor"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stderr.splitlines()[-1].startswith("ImportError: CensoredRegressor needs scikit")
