# Rscript formulas.R writes pbc.csv and formulas_expected.json.
library(survival)
pbc <- pbc[c("time", "status", "trt", "age", "sex", "bili", "albumin", "stage", "edema")]
write.csv(pbc, "pbc.csv", row.names = FALSE)
pbc <- read.csv("pbc.csv")
pbc$sex <- relevel(factor(pbc$sex), "m")
used <- subset(pbc, status != 1 & trt %in% 1:2 & stage > 1)
new <- data.frame(age = c(40, 55.5, 85), sex = c("f", "m", "f"), bili = c(0.5, 3, 12),
                  albumin = c(4, 3.5, 2.5), stage = c(4, 2, 4))
formulas <- c(
  "age + log(bili) + factor(stage) + sex + age:sex",
  "sex * factor(stage) + I(age^2/100) + I(bili > 2)",
  "(age + albumin + sex)^2 - age:albumin",
  "sex/age + scale(albumin) + poly(log(bili), 2)",
  "sex + sex:log(bili) + bs(age, df = 5)",
  "sex + ns(age, 3)"
)
library(splines)
numbers <- function(x) paste0("[", paste(sprintf("%.12g", x), collapse = ", "), "]")
cases <- sapply(formulas, function(formula) {
  fit <- survreg(as.formula(paste("Surv(time, status == 2) ~", formula)), used, dist = "weibull",
                 control = survreg.control(rel.tolerance = 1e-13, maxiter = 100))
  sprintf(
    '{"formula": "%s", "rows": %d, "scale": %.12g,\n "terms": ["%s"],\n "estimate": %s,\n "se": %s,\n "lp": %s}',
    formula, length(fit$linear.predictors), fit$scale, paste(names(coef(fit)), collapse = '", "'),
    numbers(coef(fit)), numbers(head(sqrt(diag(vcov(fit))), -1)),
    numbers(predict(fit, new, type = "lp"))
  )
})
writeLines(c("[", paste(cases, collapse = ",\n"), "]"), "formulas_expected.json")
