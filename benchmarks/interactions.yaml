# Friedman's (1991) first test function, which no additive model can fit.
seed: 1991
replicates: 20
n: [200, 500]
covariates:
  x1: uniform(0, 1)
  x2: uniform(0, 1)
  x3: uniform(0, 1)
  x4: uniform(0, 1)
beta: {x3: 10, x4: 5}
t: uniform(0, 1)
f: 10 * sin(pi * t * x1) + 20 * (x2 - 0.5)^2
error: normal(0, 1)
censoring: {level: 40%}
test_rows: 1000
measures: {cpu: seconds}
estimators:
  - tobit_net
  - bj_net
  - bj_ss
  - {name: xgboost, use: "peers/xgboost_aft.py:fit"}
