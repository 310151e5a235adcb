# survival's bare Cox solver on each data set: its estimates, its SEs, and the CPU seconds of one fit.
# Usage: Rscript coxph.R DATA.csv OUT.csv
library(survival)
args <- commandArgs(TRUE)
rows <- read.csv(args[1])
data_sets <- lapply(split(rows, rows$replicate), function(d)
  list(x = as.matrix(d[c("x1", "x2", "x3")]), y = Surv(exp(d$z), d$event)))
control <- coxph.control()
fit <- function(d) coxph.fit(d$x, d$y, NULL, NULL, NULL, control, NULL, "efron", NULL, resid = FALSE)

results <- t(sapply(lapply(data_sets, fit), function(f) unname(c(f$coefficients, sqrt(diag(f$var))))))
repeated <- rep(data_sets, 30)
seconds <- system.time(for (d in repeated) fit(d))[["user.self"]] / length(repeated)
write.csv(data.frame(results, seconds), args[2], row.names = FALSE)
