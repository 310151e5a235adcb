# Writes expected.json and the data files. Run it in this directory.
library(survival)
data(reliability)
# Each wheel was inspected once: it had cracked before that time, or it had not.
turbine <- with(turbine, data.frame(
  lower = c(0 * hours, hours), upper = c(hours, NA * hours), count = c(failed, inspected - failed)
))
heart <- transform(heart, age = round(age, 4))[c("id", "start", "stop", "event", "age", "surgery", "transplant")]
for (name in c("turbine", "heart", "tobin")) {
  write.csv(get(name), paste0(name, ".csv"), row.names = FALSE, na = "", quote = FALSE)
}
kidney <- read.csv("../../../configs/kidney.csv")
wheels <- transform(subset(turbine, count > 0), lower = ifelse(lower == 0, NA, lower))
control <- survreg.control(rel.tolerance = 1e-13)
summarize <- function(fit) {
  se <- sqrt(diag(if (is.null(fit$naive.var)) fit$var else fit$naive.var))
  list(coef = coef(fit), se = se[seq_along(coef(fit))], loglik = fit$loglik[2])
}
entry_fit <- coxph(Surv(start, stop, event) ~ age + transplant + strata(surgery), heart)
curve <- summary(survfit(Surv(start, stop, event) ~ 1, heart, conf.type = "log-log"), times = 100)
cases <- list(
  entry = c(summarize(entry_fit), list(
    zph = cox.zph(entry_fit)$table[, "chisq"], concordance = concordance(entry_fit)$concordance,
    curve = c(curve$surv, curve$lower, curve$upper), at_risk = curve$n.risk
  )),
  left = summarize(survreg(
    Surv(durable, durable > 0, type = "left") ~ age + quant, tobin, dist = "gaussian", control = control
  )),
  interval = summarize(survreg(
    Surv(lower, upper, type = "interval2") ~ 1, wheels, weights = count, control = control
  )),
  cluster = summarize(survreg(Surv(time, status) ~ age + sex + cluster(id), kidney, control = control)),
  uncensored = summarize(survreg(Surv(time) ~ age + sex, kidney, control = control))
)
to_json <- function(x) {
  if (!is.list(x)) return(paste0("[", paste(sprintf("%.15g", x), collapse = ", "), "]"))
  paste0("{", paste0('"', names(x), '": ', sapply(x, to_json), collapse = ",\n"), "}")
}
writeLines(to_json(cases), "expected.json")
