# mgcv's GAM with two smooth terms on each data set: its MSE against the true predictor, its slope
# of x1, and the mean CPU seconds of one fit. Under cox.ph both predictors are centred.
# Usage: Rscript additive.R cnorm|cox.ph DATA.csv OUT.csv
suppressMessages(library(mgcv))
args <- commandArgs(TRUE)
is_cox <- args[1] == "cox.ph"
rows <- read.csv(args[2])
rows$y <- if (is_cox) exp(rows$z) else cbind(rows$z, ifelse(rows$event == 1, rows$z, Inf))
data_sets <- split(rows, rows$replicate)

model <- y ~ x1 + x2 + s(t1, bs = "cr", k = 20) + s(t2, bs = "cr", k = 20)
fit_gam <- function(d) {
  if (is_cox) gam(model, family = cox.ph(), data = d, weights = event, method = "REML")
  else gam(model, family = cnorm(), data = d, method = "REML")
}
compute_true_mse <- function(fit, d) {
  error <- fit$linear.predictors - d$predictor
  mean((error - if (is_cox) mean(error) else 0)^2)
}

invisible(fit_gam(data_sets[[1]]))  # The first call loads code, so it is not timed.
seconds <- system.time(fits <- lapply(data_sets, fit_gam))[["user.self"]] / length(data_sets)
true_mse <- mapply(compute_true_mse, fits, data_sets)
slope <- sapply(fits, function(fit) coef(fit)[["x1"]])
write.csv(data.frame(true_mse, slope, seconds), args[3], row.names = FALSE)
