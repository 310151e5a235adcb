# yaml-language-server: $schema=censorsim.schema.json
# The 2022 paper's partially linear design under real, independent censoring, with baselines.
title: "The 2022 design under independent censoring"
seed: 2022
replicates: 1000

n: [50, 200]
covariates:
  x1: uniform(0, 1)
  x2: uniform(0, 1)
beta: {x1: -2, x2: 0.5}
t: 6 * (i - 0.5) / n
f: 3 * t * sin(t)
error: normal(0, 1)

censoring:
  level: [10%, 40%]  # the censoring time is normal, with twice the response's SD
test_rows: 200

estimators:
  - ss
  - {use: ffnn, replicates: 100}
  - {name: weighted_ss, use: ss, correction: stute, smoothing: reml}
  - bj_ss
  - {name: tobit_ss, use: ss, correction: tobit, smoothing: reml}
  - {use: tobit_net, replicates: 200}
  - {use: bj_net, replicates: 200}
  - {name: complete_case, use: ss, correction: complete_case}  # drops censored rows
  - {name: naive, use: ss, correction: none}                   # treats them as events
  - {name: oracle, use: ss, correction: oracle}                # sees the true y
reference: ss
