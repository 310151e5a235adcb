seed: 2
replicates: 8
n: [12, 30]
factors: {s: [1, 2.5], label: [a]}
covariates:
  x1: normal(0, 1)
beta: {intercept: 1, x1: 1}
error: s * log(exponential(1))
censoring: {level: 50%}
estimators:
  - {use: wls, correction: none}
  - {use: tobit, replicates: 5}
  - {name: mine, use: "format1_plugin.py:fit", options: {shift: 0.5}}
reference: tobit
published: format1_printed.csv
tables:
  - {title: Slopes, measures: [bias, mse], terms: x1, columns: [measure, n]}
