# yaml-language-server: $schema=censorsim.schema.json
# Bal and Yılmaz (2022), Table 1 at n = 50: a smoothing spline against a neural network.
#
# The printed table is reproduced by settings that are not right censoring, marked (!) below.
# For the same design under real censoring, see plm_censored.yaml.
title: "Bal and Yılmaz (2022), Table 1, n = 50"
seed: 2022
replicates: 1000

n: 50
covariates:
  x1: uniform(0, 1)
  x2: uniform(0, 1)
beta: {x1: -2, x2: 0.5}
t: 6 * (i - 0.5) / n
f: 3 * t * sin(t)
error: normal(0, 1)

censoring:
  level: [10%, 40%]
  mechanism: flag                     # (!) the indicator is a coin, and z = y
test_rows: 200                        # fresh rows, for test_mse

estimators:
  - use: ss
    order: rows                       # (!) the Kaplan–Meier product runs over the rows as drawn

  - name: ffnn                        # the network as printed
    use: ffnn
    replicates: 100                   # the paper's number of runs
    correction: none                  # the target is z
    order: rows
    extra_inputs: [event, synthetic]  # (!) the answer is among the inputs
    holdout: 0.15
    early_stopping: false
    select: all_rows                  # (!) the best of 400 architectures, judged on all rows

  - name: ffnn_covariates             # the default network, on the same response as ss
    use: ffnn
    replicates: 100
    order: rows

published: plm_published.csv

tables:
  - title: "Mean squared error (the paper's Table 1)"
    measures: fit_mse
    rows: [n, censoring]
    columns: estimator
    printed: only
  - title: "Beyond the paper: error on fresh rows, and a network that sees only the covariates"
    measures: [fit_mse, test_mse]
    rows: [n, censoring, estimator]
    columns: measure
    printed: false
