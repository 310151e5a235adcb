# yaml-language-server: $schema=censorsim.schema.json
# Yılmaz and Aydın (2017), Tables 1 and 2: WLS against SDT in a linear model.
#
# The printed tables are reproduced by two settings that are not right censoring, marked (!) below.
# For the same design under real censoring, see linear_censored.yaml.
title: "Yılmaz and Aydın (2017), Tables 1 and 2"
seed: 2017
replicates: 1000

n: [50, 100, 250]
covariates:
  x1: normal(0, 1)
  x2: normal(0, 1)
  x3: normal(0, 1)
beta: {intercept: 1, x1: 3, x2: -2, x3: 0.5}
error: normal(0, 1)

censoring:
  level: [10%, 25%, 40%]
  mechanism: flag            # (!) the indicator is a coin, and z = y

estimators:
  - {use: wls, order: rows}  # (!) the Kaplan–Meier product runs over the rows as drawn
  - {use: sdt, order: rows}

published: linear_published.csv

tables:
  # The paper's brackets behave as ols_se. The estimates' real spread is emp_se.
  - title: "Coefficients (the paper's Table 1)"
    measures: [mean, ols_se, emp_se]
    rows: [censoring, n, measure]
    columns: [estimator, term]
  - title: "MSE and R² (the paper's Table 2)"
    measures: [fit_mse, fit_r2]
    rows: [n, estimator]
    columns: [measure, censoring]
