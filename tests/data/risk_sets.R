# Reference values for entry times, clusters and weights, from R's survival.
# Usage: Rscript risk_sets.R   (writes heart.csv and risk_sets_expected.json)
suppressMessages({library(survival); library(jsonlite)})
# The Stanford heart transplant data. A patient has two rows if transplanted. The weights are ours.
rows <- with(heart, data.frame(
  start, stop, event, age = round(age, 3), year = round(year, 3), surgery,
  transplant = +(transplant == 1), id, count = 1 + seq_along(id) %% 3
))
rows$fractional <- rows$count * 0.7
write.csv(rows, "heart.csv", row.names = FALSE, quote = FALSE)
control <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 50)

fit_cox <- function(ties, weights, strata) {
  # Whole weights are compared with the expanded rows, and fractional ones with R's weighted fit.
  if (weights == "count") rows <- rows[rep(seq_len(nrow(rows)), rows$count), ]
  rows$w <- if (weights == "fractional") rows$fractional else 1
  terms <- c("age", "year", "transplant", sprintf("strata(%s)", strata))
  formula <- reformulate(terms, quote(Surv(start, stop, event)))
  fit <- coxph(formula, rows, w, ties = ties, robust = FALSE, control = control, model = TRUE)
  dfbeta <- residuals(fit, "dfbeta", weighted = FALSE)
  clustered <- coxph(formula, rows, w, ties = ties, cluster = id, control = control)
  list(
    ties = ties, weights = weights, strata = I(strata), coef = unname(coef(fit)),
    loglik = fit$loglik[2], information = sqrt(diag(fit$var)),
    sandwich = sqrt(colSums(rows$w * dfbeta^2)), clustered = sqrt(diag(clustered$var)),
    tests = if (weights == "fractional") NA else unname(cox.zph(fit)$table)
  )
}
cox <- list()
for (strata in list(character(), "surgery")) {
  for (ties in c("efron", "breslow")) for (weights in c("none", "count"))
    cox[[length(cox) + 1]] <- fit_cox(ties, weights, strata)
  cox[[length(cox) + 1]] <- fit_cox("breslow", "fractional", strata)
}

fit_curve <- function(weights) {
  rows$w <- if (weights == "none") 1 else rows[[weights]]
  fit <- survfit(Surv(start, stop, event) ~ 1, rows, w, robust = FALSE)
  clustered <- survfit(Surv(start, stop, event) ~ 1, rows, w, id = id, robust = TRUE)
  at <- summary(fit, times = 365, rmean = 365)
  list(
    weights = weights, times = fit$time[fit$n.event > 0], curve = fit$surv[fit$n.event > 0],
    estimates = c(at$surv, at$table[["rmean"]]), se = c(at$std.err, at$table[["se(rmean)"]]),
    clustered_se = summary(clustered, times = 365)$std.err
  )
}

# The log-rank test is the score test of the exact partial likelihood.
logrank <- coxph(Surv(start, stop, event) ~ transplant + strata(surgery), rows, ties = "exact")$score
expected <- list(cox = cox, curves = lapply(c("none", "count", "fractional"), fit_curve), logrank = logrank)
write_json(expected, "risk_sets_expected.json", auto_unbox = TRUE, digits = I(11))
