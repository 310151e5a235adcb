# The sample size for 80% power of the log-rank test, by SimDesign's SimSolve.
# Usage: Rscript simsolve.R POWER_TOLERANCE OUT.csv
suppressMessages({library(SimDesign); library(survival)})
args <- commandArgs(TRUE)
set.seed(1)

draw_trial <- function(condition, fixed_objects) {
  trt <- seq_len(condition$n) %% 2
  time <- rexp(condition$n, log(2) / 12 * 0.7^trt)
  list(y = Surv(pmin(time, 24), time <= 24), trt = trt)
}
test_trial <- function(condition, dat, fixed_objects) c(p = survdiff(dat$y ~ dat$trt)$pvalue)
compute_power <- function(condition, results, fixed_objects) c(power = mean(unlist(results) < 0.05))

seconds <- system.time(solved <- SimSolve(
  createDesign(n = NA), interval = c(50, 2000), b = 0.8, generate = draw_trial, analyse = test_trial,
  summarise = compute_power, predCI.tol = as.numeric(args[1]), save = FALSE, verbose = FALSE))
result <- summary(solved)
write.csv(data.frame(solution = solved$n, replicates = result$total.replications, seconds = sum(seconds[1:2])),
          args[2], row.names = FALSE)
