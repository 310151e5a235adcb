# yaml-language-server: $schema=censorsim.schema.json
# The design of Chiou, Kang and Yan (2015), Stat. Med. 34, 1495, Table III, with more estimators.
# The printed SDs are of a smoothed log-rank estimator at n = 200. 1000 runs are assumed.
title: "Chiou, Kang and Yan (2015): rank, likelihood and least-squares AFT estimators"
seed: 2015
replicates: 2000

n: [50, 200]
log: true
factors:
  law:
    Normal: normal(0, 1)
    Gumbel: gumbel(0, 1)        # For maxima, so `weibull` is misspecified under all three.
    Logistic: logistic(0, 1)
covariates:
  x1: bernoulli(0.5)
  x2: normal(0, 1)
  x3: normal(0, 1)
beta: {intercept: 2, x1: 1, x2: 1, x3: 1}
error: law
censoring:
  time: uniform(0, 1)
  level: [25%, 50%]

estimators: [bj, gehan, logrank, weibull, wls]

published: aft_published.csv

labels:
  x1: {text: β₁, latex: '$\beta_1$'}
  x2: {text: β₂, latex: '$\beta_2$'}
  x3: {text: β₃, latex: '$\beta_3$'}
  n: {text: n, latex: '$n$'}
  law: error
  emp_se: SD
  mean_se: SE
  coverage: CP
  bj: Buckley–James
  gehan: Gehan
  logrank: log-rank
  weibull: Weibull
  wls: WLS

tables:
  - title: "The slope of the binary covariate"
    label: "tab:slope"
    terms: x1
    measures: [bias, emp_se, mean_se, coverage]
    rows: [law, censoring, estimator]
    columns: [n, measure]
    digits: 3
    mcse: note
    printed: false
  - title: "SDs of the log-rank slopes (the paper's Table III)"
    estimators: logrank
    terms: [x1, x2, x3]
    measures: emp_se
    rows: [n, law, censoring]
    columns: term
    digits: 3
    mcse: note
