# survreg on each interval-censored data set: its estimates, and the CPU seconds of one fit.
# Usage: Rscript survreg_interval.R DATA.csv OUT.csv
library(survival)
args <- commandArgs(TRUE)
rows <- read.csv(args[1])
convert_bound <- function(bound) ifelse(is.finite(bound), exp(bound), NA)
data_sets <- lapply(split(rows, rows$replicate), function(d)
  list(x = as.matrix(d[c("x1", "x2", "x3")]),
       y = Surv(convert_bound(d$lower), convert_bound(d$upper), type = "interval2")))
fit <- function(d) survreg(d$y ~ d$x)

results <- t(sapply(lapply(data_sets, fit), function(f) unname(coef(f))))
repeated <- rep(data_sets, 5)
seconds <- system.time(for (d in repeated) fit(d))[["user.self"]] / length(repeated)
write.csv(data.frame(results, seconds), args[2], row.names = FALSE)
