# The papers' designs in SimDesign, under the printed tables' protocol.
# Usage: Rscript simdesign.R linear|spline REPLICATES CORES OUT.csv
suppressMessages(library(SimDesign))
args <- commandArgs(TRUE)
cores <- as.integer(args[3])

row_weights <- function(event) {
  n <- length(event)
  event[n] <- TRUE
  left <- n - seq_len(n)
  event / cumprod(ifelse(event, 1, left / (left + 1)))
}

draw_linear <- function(condition, fixed_objects) {
  n <- condition$n
  x <- cbind(1, matrix(rnorm(3 * n), n))
  list(x = x, z = drop(x %*% c(1, 3, -2, 0.5)) + rnorm(n), event = runif(n) >= condition$censoring)
}

fit_linear <- function(condition, dat, fixed_objects) {
  u <- row_weights(dat$event)
  root <- sqrt(u)
  total <- sum((dat$z - mean(dat$z))^2)
  plain <- .lm.fit(dat$x, u * dat$z)
  unscaled <- diag(chol2inv(plain$qr, size = 4)) / (condition$n - 4)
  terms <- c("intercept", "x1", "x2", "x3")
  scores <- function(b) {
    rss <- sum((dat$z - dat$x %*% b)^2)
    c(mean = setNames(b, terms), ols_se = setNames(sqrt(rss * unscaled), terms),
      fit_mse = rss / condition$n, fit_r2 = 1 - rss / total)
  }
  c(wls = scores(.lm.fit(dat$x * root, dat$z * root)$coefficients),
    sdt = scores(plain$coefficients))
}

draw_spline <- function(condition, fixed_objects) {
  n <- condition$n
  t <- 6 * (seq_len(n) - 0.5) / n
  x1 <- runif(n)
  x2 <- runif(n)
  list(x1 = x1, x2 = x2, t = t, z = -2 * x1 + 0.5 * x2 + 3 * t * sin(t) + rnorm(n),
       event = runif(n) >= condition$censoring)
}

fit_spline <- function(condition, dat, fixed_objects) {
  dat$synthetic <- row_weights(dat$event) * dat$z
  fit <- mgcv::gam(synthetic ~ x1 + x2 + s(t, bs = "cr", k = 20), data = dat)
  c(ss.mean.x1 = unname(coef(fit)[2]), ss.mean.x2 = unname(coef(fit)[3]))
}

summarise <- function(condition, results, fixed_objects) {
  c(value = colMeans(results), mcse = apply(results, 2, sd) / sqrt(nrow(results)))
}

linear <- args[1] == "linear"
design <- if (linear) {
  createDesign(n = c(50, 100, 250), censoring = c(0.1, 0.25, 0.4))
} else {
  createDesign(n = c(50, 200), censoring = c(0.1, 0.4))
}
result <- runSimulation(
  design, as.integer(args[2]),
  generate = if (linear) draw_linear else draw_spline,
  analyse = if (linear) fit_linear else fit_spline,
  summarise = summarise, parallel = cores > 1, ncores = cores, seed = seq_len(nrow(design)),
  save = FALSE, store_results = FALSE, verbose = FALSE, progress = FALSE
)
write.csv(as.data.frame(result), args[4], row.names = FALSE)
