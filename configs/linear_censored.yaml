# yaml-language-server: $schema=censorsim.schema.json
# The 2017 paper's linear design under real, independent censoring, with baselines.
title: "The 2017 design under independent censoring"
seed: 2017
replicates: 5000

n: [50, 100, 250]
covariates:
  x1: normal(0, 1)
  x2: normal(0, 1)
  x3: normal(0, 1)
beta: {intercept: 1, x1: 3, x2: -2, x3: 0.5}
error: normal(0, 1)

censoring:
  level: [10%, 25%, 40%]  # the censoring time is normal, with twice the response's SD

estimators:
  - wls
  - sdt
  - {name: leurgans, correction: leurgans, model: linear}
  - bj
  - tobit
  - {name: complete_case, correction: complete_case, model: linear}  # drops censored rows
  - {name: naive, correction: none, model: linear}                   # treats them as events
  - {name: oracle, correction: oracle, model: linear}                # sees the true y
reference: wls
