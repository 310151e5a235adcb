# yaml-language-server: $schema=censorsim.schema.json
# Which method predicts survival best? The hazard is Weibull, and four of the eight covariates matter.
# The forest and the lasso need scikit-survival: pip install scikit-survival
title: "Predicting survival, with and without interactions"
replicates: 50

n: 300
factors:
  effects:
    linear: 0.8 * x1 - 0.6 * x2 + 0.4 * x3 + 0.4 * x4
    interacting: 0.6 * x1 + 0.8 * x1 * x2 + 0.4 * (x3^2 - 1) + 0.4 * x4
covariates:
  x: {count: 8}
hazard: weibull_hazard(0.1, 1.5) * exp(effects)
censoring: {time: "uniform(0, 1)", level: 30%}

test_rows: 500
horizon: 4

estimators:
  - cox
  - weibull
  - name: lasso
    use: "sksurv.linear_model:CoxnetSurvivalAnalysis"
    options: {l1_ratio: 1.0, alphas: [0.03], fit_baseline_model: true}
  - name: forest
    use: "sksurv.ensemble:RandomSurvivalForest"
    options: {n_estimators: 100, min_samples_leaf: 5}
  - tobit_net  # It assumes normal errors in log T, which is wrong here.
  - {name: weibull_net, use: tobit_net, correction: weibull}
  - true_model

tables:
  - title: "Discrimination, accuracy and calibration on fresh rows"
    label: "tab:prediction"
    measures: [concordance, auc, brier, calibration_slope]
    rows: [effects, estimator]
  - title: "The survival function from 0 to the horizon"
    label: "tab:prediction_curves"
    measures: [integrated_brier, survival_mse]
    rows: [effects, estimator]

figures:
  - {kind: calibration}
  - {kind: lollipop, measure: survival_mse}
