# Writes bounded_likelihood_expected.json. Run it in this directory.
library(survival)
d <- read.csv("veteran.csv")
index <- seq_len(nrow(d))
d$id <- index %% 23
d$count <- 1 + index %% 3
d$lower <- ifelse(d$status == 0 | index %% 5 == 0, d$time, 30 * (ceiling(d$time / 30) - 1))
d$upper <- ifelse(d$status == 0, NA, ifelse(index %% 5 == 0, d$time, d$lower + 30))
responses <- list(
  right = Surv(d$time, d$status),
  left = Surv(pmax(d$time, 25), d$time > 25, type = "left"),
  interval = Surv(ifelse(d$lower > 0, d$lower, NA), d$upper, type = "interval2")
)
format_numbers <- function(values) paste0("[", paste(sprintf("%.12g", values), collapse = ", "), "]")
lines <- character()
for (kind in names(responses)) for (dist in c("lognormal", "weibull", "loglogistic", "exponential")) {
  refit <- function(w, ...) survreg(responses[[kind]] ~ trt + karno + age, cbind(d, w), weights = w, dist = dist,
                                    control = survreg.control(rel.tolerance = 1e-14, maxiter = 100), ...)
  values <- lapply(list(rep(1, nrow(d)), d$count), function(w) {
    # survreg's own sandwich omits the weights from the scores, and has the wrong sign in an interval's score for the
    # scale. So a cluster's influence is taken as the derivative of survreg's estimate with respect to its weight.
    influence <- sapply(unique(d$id), function(id) {
      (coef(refit(w * (1 + 1e-4 * (d$id == id)))) - coef(refit(w * (1 - 1e-4 * (d$id == id))))) / 2e-4
    })
    clustered <- sqrt(rowSums(influence^2))
    if (kind != "interval" && all(w == 1)) {
      own <- survreg(responses[[kind]] ~ trt + karno + age, d, dist = dist, cluster = id)
      stopifnot(abs(sqrt(diag(own$var))[1:4] / clustered - 1) < 1e-6)
    }
    fit <- refit(w)
    c(coef(fit), sqrt(diag(fit$var))[1:4], clustered, fit$scale)
  })
  lines <- c(lines, sprintf('"%s %s": [%s]', kind, dist, paste(sapply(values, format_numbers), collapse = ", ")))
}
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "bounded_likelihood_expected.json")
