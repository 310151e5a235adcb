# yaml-language-server: $schema=censorsim.schema.json
# Three covariates matter, among as many as twice the number of rows.
title: "Variable selection by a weighted lasso, with p > n"
seed: 1
replicates: 100

n: 100
factors:
  p: [50, 200]
covariates:
  x: {count: p, correlation: ar1(0.5)}
beta: {intercept: 1, x1: 3, x2: 1.5, x5: 2}
error: normal(0, 1)
censoring:
  level: 25%

estimators:
  - {name: lasso, use: "lasso.py:fit", vary: {lam: [0.1, 0.2, 0.4]}}

tables:
  - title: "Covariates selected, of 3 that matter, and error against the true mean"
    measures: [true_positives, false_positives, true_mse]
    rows: [p, estimator]
  - title: "The three that matter, and x3, which does not"
    measures: [selected, rmse]
    terms: [x1, x2, x3, x5]
    rows: [p, estimator]
    columns: [measure, term]
    digits: 2
    mcse: note
