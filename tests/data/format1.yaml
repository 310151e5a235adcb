seed: 1
replicates: 6
n: 12
covariates:
  x1: normal(0, 1)
beta: {x1: 1}
t: uniform(0, 1)
f: sin(6 * t)
error: normal(0, 1)
censoring:
  level: [20%, 70%]
test_rows: 5
estimators: [wls, bj_ss, {use: ffnn, units: 2}]
