# yaml-language-server: $schema=censorsim.schema.json
title: "A starter: your estimator against the established ones"
seed: 1
replicates: 500                 # data sets per scenario; raise it later, and only the rest is run

n: [50, 200]                    # a list is a factor
factors:
  sigma: [1, 2]                 # further factors can be used in any expression

covariates:                     # in order: a later one may use an earlier one
  x1: normal(0, 1)
  x2: 0.5 * x1 + normal(0, 1)
beta: {intercept: 1, x1: 2, x2: -1}
error: sigma * normal(0, 1)

censoring:
  level: 30%                    # calibrated for each scenario

estimators:
  - bj                          # Buckley–James; the first is the reference
  - wls                         # Kaplan–Meier weights
  - name: mine
    use: "my_estimator.py:fit"
    options: {ridge: 0.5}
