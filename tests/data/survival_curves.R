# Reference values for the log-rank test and the Kaplan-Meier estimands, from R's survival.
# Usage: Rscript survival_curves.R   (reads veteran.csv, writes survival_curves_expected.json)
suppressMessages({library(survival); library(jsonlite)})
read_rows <- function(unit) transform(read.csv("veteran.csv"), time = ceiling(time / unit))

run_test <- function(unit, group, rho, strata) {
  formula <- reformulate(c(group, sprintf("strata(%s)", strata)), quote(Surv(time, status)))
  test <- survdiff(formula, read_rows(unit), rho = rho)
  score <- rowSums(as.matrix(test$obs - test$exp))[[2]]
  list(unit = unit, group = group, rho = rho, strata = I(strata), chi_square = test$chisq,
       p = test$pvalue, score = score)
}

summarize_curve <- function(unit, time, formula) {
  fit <- survfit(formula, read_rows(unit))
  table <- rbind(summary(fit, rmean = time)$table)
  point <- summary(fit, times = time)
  list(unit = unit, time = time, rmst = I(unname(table[, "rmean"])),
       rmst_se = I(unname(table[, "se(rmean)"])), survival = I(point$surv), survival_se = I(point$std.err))
}

tests <- curves <- list()
for (unit in c(1, 30)) {
  for (rho in c(0, 0.5, 1)) {
    tests <- c(tests, list(
      run_test(unit, "trt", rho, character()), run_test(unit, "trt", rho, c("cell", "prior")),
      run_test(unit, "cell", rho, character()), run_test(unit, "cell", rho, "trt")
    ))
  }
  for (days in c(30, 100, 360)) {
    for (formula in c(Surv(time, status) ~ 1, Surv(time, status) ~ trt)) {
      curves <- c(curves, list(summarize_curve(unit, days / unit, formula)))
    }
  }
}
format_cases <- function(cases) paste(sapply(cases, toJSON, auto_unbox = TRUE, digits = I(12)), collapse = ",\n")
cat('{"tests": [\n', format_cases(tests), '\n], "curves": [\n', format_cases(curves), "\n]}\n",
    sep = "", file = "survival_curves_expected.json")
