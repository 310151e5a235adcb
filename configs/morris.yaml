# yaml-language-server: $schema=censorsim.schema.json
# The worked example of Morris, White and Crowther (2019), Stat. Med. 38, 2074. The printed values
# are computed from the 1,600 estimates that the authors publish with their Stata code.
title: "Morris, White and Crowther (2019): three proportional hazards models for a trial"
seed: 2019
replicates: 10000

n: 300
factors:
  shape: [1, 1.5]               # At 1.5, `exponential_ph` is misspecified.
covariates:
  trt: bernoulli(0.5)
hazard: weibull_hazard(0.1, shape)
beta: {trt: -0.5}
censoring:
  end: 5

estimators:
  - {use: exponential_ph, se: information}
  - {use: weibull_ph, se: information}
  - {use: cox, se: information}

published: morris_published.csv

labels:
  shape: {text: γ, latex: '$\gamma$'}
  trt: {text: θ, latex: '$\theta$'}
  exponential_ph: Exponential
  weibull_ph: Weibull
  cox: Cox

tables:
  - title: "The log hazard ratio of treatment"
    label: "tab:morris"
    terms: trt
    measures: [bias, emp_se, model_se, coverage, power]
    rows: [shape, estimator]
    columns: measure
    digits: 3
    mcse: note
