# Reference values for the proportional hazards models, from R's survival.
# Usage: Rscript hazard_models.R   (writes veteran.csv and hazard_models_expected.json)
suppressMessages({library(survival); library(jsonlite)})
rows <- with(veteran, data.frame(
  time, status, trt, karno, age, prior, cell = as.integer(celltype),
  small = +(celltype == "smallcell"), adeno = +(celltype == "adeno"), large = +(celltype == "large")
))
write.csv(rows, "veteran.csv", row.names = FALSE, quote = FALSE)
rows$type <- veteran$celltype
control <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 50)

fit_cox <- function(unit, ties, strata) {
  rows$time <- ceiling(rows$time / unit)
  terms <- c("karno", "age", if (!"cell" %in% strata) "type", sprintf("strata(%s)", strata))
  formula <- reformulate(terms, quote(Surv(time, status)))
  fit <- coxph(formula, rows, ties = ties, robust = TRUE, control = control, model = TRUE)
  plain <- coxph(formula, rows, ties = ties, control = control, model = TRUE)
  by_column <- cox.zph(plain, terms = FALSE)
  list(
    unit = unit, ties = ties, strata = I(strata), coef = unname(coef(fit)), loglik = fit$loglik[2],
    information = sqrt(diag(fit$naive.var)), robust = sqrt(diag(fit$var)),
    tests = unname(cox.zph(plain)$table),
    # Sums over each time's events, whose order is arbitrary. The first eight times are kept.
    transformed_time = head(sort(unique(by_column$x)), 8),
    scaled_residuals = unname(head(rowsum(by_column$y, by_column$time), 8))
  )
}

# The log hazard ratios are -coef / scale, with SEs by the delta method.
fit_parametric <- function(dist) {
  fit <- survreg(Surv(time, status) ~ karno + age + type, rows, dist = dist, robust = TRUE,
                 control = survreg.control(rel.tolerance = 1e-13))
  coef <- -unname(coef(fit)) / fit$scale
  jacobian <- cbind(-diag(length(coef)) / fit$scale, if (dist == "weibull") -coef)
  get_se <- function(variance) sqrt(diag(jacobian %*% variance %*% t(jacobian)))[-1]
  list(
    coef = coef[-1], log_rate = coef[1], shape = 1 / fit$scale,
    loglik = fit$loglik[2] + sum(rows$status * log(rows$time)),
    information = get_se(fit$naive.var), robust = get_se(fit$var)
  )
}

cox <- list()
for (unit in c(1, 30)) for (ties in c("efron", "breslow"))
  for (strata in list(character(), "trt", c("cell", "prior")))
    cox[[length(cox) + 1]] <- fit_cox(unit, ties, strata)
expected <- list(cox = cox, weibull_ph = fit_parametric("weibull"), exponential_ph = fit_parametric("exponential"))
write_json(expected, "hazard_models_expected.json", auto_unbox = TRUE, digits = I(11))
