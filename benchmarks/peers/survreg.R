# One R function, as censorsim's plug-in and, when this file is run, in SimDesign.
# Usage: Rscript survreg.R REPLICATES CORES OUT.csv
library(survival)

fit <- function(data) {
  model <- survreg(Surv(z, event) ~ x1 + x2 + x3, data, dist = "gaussian")
  list(coef = coef(model), se = sqrt(diag(vcov(model)))[1:4])
}

nothing <- function(data) list(coef = c(1, 3, -2, 0.5), se = c(1, 1, 1, 1))

if (sys.nframe() == 0) {
  args <- commandArgs(TRUE)
  cores <- as.integer(args[2])
  draw <- function(condition, fixed_objects) {
    n <- condition$n
    data <- data.frame(x1 = rnorm(n), x2 = rnorm(n), x3 = rnorm(n))
    y <- 1 + 3 * data$x1 - 2 * data$x2 + 0.5 * data$x3 + rnorm(n)
    limit <- rnorm(n, 5, 5)
    data$z <- pmin(y, limit)
    data$event <- y <= limit
    data
  }
  result <- SimDesign::runSimulation(
    SimDesign::createDesign(n = 200), as.integer(args[1]), generate = draw,
    analyse = function(condition, dat, fixed_objects) unlist(fixed_objects$fit(dat)),
    summarise = function(condition, results, fixed_objects) colMeans(results),
    fixed_objects = list(fit = fit), packages = "survival", parallel = cores > 1, ncores = cores,
    seed = 1, save = FALSE, store_results = FALSE, verbose = FALSE, progress = FALSE
  )
  write.csv(as.data.frame(result), args[3], row.names = FALSE)
}
