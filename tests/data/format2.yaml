seed: 3
replicates: 12
n: [15, 40]
log: true
factors:
  error_distribution: {Normal: "normal(0, 1)", Skewed: log(exponential(1))}
covariates: {x1: "bernoulli(0.5)"}
beta: {intercept: 1, x1: 1}
error: error_distribution
censoring: {time: "uniform(0, 1)", level: 50%}
test_rows: 10
estimators:
  - bj
  - wls
  - {use: weibull, replicates: 5}
  - {name: mine, use: "format1_plugin.py:fit", options: {shift: 0.5}}
measures: {close: abs(estimate - truth) < 0.5}
