# yaml-language-server: $schema=censorsim.schema.json
# An additive model with two covariates and two smooth terms. Each of four smoothers is fitted under
# synthetic data, Kaplan–Meier weights, nearest-neighbour imputation and Buckley–James imputation.
title: "Smoothers and corrections in an additive model"
replicates: 60

n: [100, 200]
covariates:
  x1: uniform(0, 1)
  x2: uniform(0, 1)
beta: {x1: 1, x2: -0.5}
t: {t1: "uniform(0, 1)", t2: "uniform(-2, 2)"}
f: {t1: sin(6 * t1), t2: exp(t2) - 2 * sin(t2)}
error: normal(0, 0.5)
censoring:
  level: [10%, 40%]  # The censoring time is normal, with twice the response's SD.

# Each estimator has its default smoothing rule, which is plain GCV for the spline under koul.
estimators:
  - use: ss
    vary:
      correction: [koul, stute, knn, buckley_james]
      model: [spline, pspline, kernel, local_linear]

labels:
  ss[correction=koul,model=spline]: Koul, spline
  ss[correction=koul,model=pspline]: Koul, P-spline
  ss[correction=koul,model=kernel]: Koul, kernel
  ss[correction=koul,model=local_linear]: Koul, local linear
  ss[correction=stute,model=spline]: Stute, spline
  ss[correction=stute,model=pspline]: Stute, P-spline
  ss[correction=stute,model=kernel]: Stute, kernel
  ss[correction=stute,model=local_linear]: Stute, local linear
  ss[correction=knn,model=spline]: kNN, spline
  ss[correction=knn,model=pspline]: kNN, P-spline
  ss[correction=knn,model=kernel]: kNN, kernel
  ss[correction=knn,model=local_linear]: kNN, local linear
  ss[correction=buckley_james,model=spline]: BJ, spline
  ss[correction=buckley_james,model=pspline]: BJ, P-spline
  ss[correction=buckley_james,model=kernel]: BJ, kernel
  ss[correction=buckley_james,model=local_linear]: BJ, local linear

tables:
  - title: "The MSE of the fitted values against the true mean"
    label: "tab:additive"
    measures: true_mse
    rows: [estimator]
    columns: [n, censoring]
  - title: "The slope of x1, whose true value is 1"
    label: "tab:additive_slope"
    terms: x1
    measures: [bias, emp_se, coverage]
    mcse: note
    rows: [n, estimator]
    columns: [censoring, measure]
  - title: "The curves and their bands"
    label: "tab:additive_curves"
    measures: [f_mse, f_coverage]
    mcse: note
    rows: [n, term, estimator]
    columns: [censoring, measure]

figures:
  - {kind: lollipop, measure: true_mse, panels: [n, censoring]}
  - kind: curves
    title: The four corrections with splines
    panels: [n, censoring]
    estimators:
      - ss[correction=koul,model=spline]
      - ss[correction=stute,model=spline]
      - ss[correction=knn,model=spline]
      - ss[correction=buckley_james,model=spline]
  - kind: curves
    title: The four smoothers under Buckley–James
    panels: [n, censoring]
    estimators:
      - ss[correction=buckley_james,model=spline]
      - ss[correction=buckley_james,model=pspline]
      - ss[correction=buckley_james,model=kernel]
      - ss[correction=buckley_james,model=local_linear]
