# mgcv's censored-normal GAM on saved data sets: each one's MSE against the true mean.
# Usage: Rscript cnorm.R DATA.csv OUT.csv
suppressMessages(library(mgcv))
args <- commandArgs(TRUE)
rows <- read.csv(args[1])
true_mse <- function(d) {
  d$y <- cbind(d$z, ifelse(d$event == 1, d$z, Inf))
  fit <- gam(y ~ x1 + x2 + s(t, bs = "cr", k = 20), family = cnorm(), data = d, method = "REML")
  mean((fitted(fit) - d$mean)^2)
}
write.csv(data.frame(true_mse = sapply(split(rows, rows$replicate), true_mse)), args[2])
