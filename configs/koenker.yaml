# yaml-language-server: $schema=censorsim.schema.json
# Koenker (2008), Censored Quantile Regression Redux, J. Stat. Softw. 27(6), Tables 2 and 3.
# It needs R, with the package quantreg. The paper gives no number of runs: 500 is assumed.
title: "Koenker (2008): censored median regression, with estimators in R"
seed: 2008
replicates: 1000

n: [100, 400, 1000]
factors:
  limit:
    constant: 6.5
    variable: 5.5 + 0.75 * x + 0.3 * normal(0, 1)
covariates:
  x: uniform(0, 2)
beta: {intercept: 5, x: 1}
error: normal(0, 0.39)
censoring:
  time: limit

estimators:
  - {name: portnoy, use: "koenker.R:fit", options: {method: Portnoy}}
  - {name: peng_huang, use: "koenker.R:fit", options: {method: PengHuang}}
  - tobit

published: koenker_published.csv

tables:
  - title: "Intercept and slope (the paper's Tables 2 and 3)"
    measures: [bias, median_abs_error, rmse]
    rows: [term, censoring, limit, n, estimator]
    columns: measure
    digits: 4
    mcse: note
