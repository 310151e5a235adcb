# Writes fit_hazards_expected.json. Run it in this directory.
library(survival)
to_json <- function(x) paste0("[", paste(sprintf("%.15g", x), collapse = ", "), "]")
describe_case <- function(path, terms, strata) {
  data <- read.csv(path)
  model <- function(extra) as.formula(paste("Surv(time, status) ~", terms, extra))
  fit <- coxph(model(sprintf("+ strata(%s)", strata)), data, x = TRUE)
  values <- list(
    coef = coef(fit), lower = exp(confint(fit))[, 1], zph = cox.zph(fit)$table[, "chisq"],
    concordance = concordance(fit)$concordance,
    aic = sapply(c("weibull", "exponential"), function(d) AIC(survreg(model(""), data, dist = d)))
  )
  fields <- paste0('"', names(values), '": ', sapply(values, to_json), collapse = ",\n  ")
  sprintf('{"path": "%s", "formula": "%s", "strata": "%s",\n  %s}', path, terms, strata, fields)
}
cases <- c(
  describe_case("../../configs/colon.csv", "rx + age * node4", "extent,sex"),
  describe_case("veteran.csv", "trt + karno + age", "cell")
)
writeLines(paste0("[", paste(cases, collapse = ",\n"), "]"), "fit_hazards_expected.json")
