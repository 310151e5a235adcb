# The censored median regression of quantreg, by Portnoy's or by Peng and Huang's method.
library(quantreg)

fit <- function(data, method) {
  process <- crq(survival::Surv(z, event) ~ x, data = data, method = method)
  list(coef = coef(process, taus = 0.5))
}
