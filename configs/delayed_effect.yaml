# yaml-language-server: $schema=censorsim.schema.json
# The power of the log-rank test when a treatment acts only after a delay. The printed values are
# from the results that ship with the R package SimNPH (`combination_tests_delayed`), from 1,500
# trials each. Times are in months.
title: "SimNPH: the power of the log-rank test under a delayed treatment effect"
replicates: 10000

n: [300, 600]
factors:
  hr: [0.7, 0.8]                # The hazard ratio after the delay.
  delay: [0, 2, 4, 6, 8, 10]
covariates:
  trt: i % 2                    # Two arms of exactly n / 2.
hazard: log(2) / 12             # The control arm's median is 12 months.
beta: {trt: "where(time > delay, log(hr), 0)"}
censoring:
  time: exponential(120 / log(2))   # Dropout, with a median of 120 months.
  accrual: uniform(0, 6)
  events: 0.75 * n
  round_to: 12 / 365.25         # Whole days.

estimators:
  - {use: logrank_test, alternative: less}
confidence: 97.5%               # One-sided, at 2.5%.

published: delayed_effect_published.csv

labels:
  hr: Hazard ratio
  delay: Delay
  logrank_test: Log-rank test

tables:
  - title: "The power of the one-sided log-rank test"
    label: "tab:delayed_effect"
    terms: trt
    measures: power
    rows: [n, hr]
    columns: delay
    digits: 3
    mcse: note
