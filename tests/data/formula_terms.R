# Rscript formula_terms.R writes formula_terms_expected.json.
library(survival)
library(splines)
C <- factor  # R's own C() accepts only a factor.
data <- read.csv("cases/categories.csv")  # `region` is NA in some rows.
new <- data.frame(w = c(-6, 0.3, 5), z = c(1, -4, 0), s = c(1, 3, 5), flag = c(TRUE, FALSE, TRUE),
                  region = c("EU", "APAC", "EU"), stage = c("3", "2a", "3"), band = "70-74 years")
formulas <- c(
  "C(band) + C(stage)", "flag/w", "flag:w", "flag * w + z", "I(s > 2):w", "I(1 * flag):w",
  "w %in% region", "z + (flag + region)/w", "C(stage) + flag %in% C(stage)", "w:flag + w:region",
  "flag + poly(w, 2):flag + z", "z + w + C(stage):z", "(z + w + flag)^5 - z:w:flag",
  "I(2 * s %% 3) + I(-s %/% 2) + I(!z > 0 & flag)", "I(stage == '2a') + w",
  "ns(w)", "ns(w, 2)", "ns(w, 3)", "ns(w, df = 8) + region", "ns(w, knots = c(-1, 0.5))",
  "ns(w, 3, Boundary.knots = c(-1, 1))", "bs(w)", "bs(w, 6, degree = 2) + scale(z) + region"
)
format_array <- function(x) paste0("[", paste(sprintf("%.10g", x), collapse = ", "), "]")
cases <- sapply(formulas, function(formula) {
  fit <- survreg(as.formula(paste("Surv(time, status) ~", formula)), data, dist = "lognormal",
                 control = survreg.control(rel.tolerance = 1e-13, maxiter = 100))
  sprintf('"%s": {\n "estimate": %s,\n "prediction": %s}', formula, format_array(coef(fit)),
          format_array(suppressWarnings(predict(fit, new, type = "lp"))))
})
writeLines(c("{", paste(cases, collapse = ",\n"), "}"), "formula_terms_expected.json")
