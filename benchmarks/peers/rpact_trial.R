# rpact's compiled simulation of an event-driven trial with a one-sided log-rank test at 2.5%.
# Usage: Rscript rpact_trial.R OUTPUT.csv. It writes the CPU seconds of one trial, and the power.
simulate_trials <- function(count) {
  rpact::getSimulationSurvival(
    lambda2 = log(2) / 12, hazardRatio = 0.8, directionUpper = FALSE, accrualTime = c(0, 6),
    maxNumberOfSubjects = 600, plannedEvents = 450, maxNumberOfIterations = count, seed = 1
  )
}
invisible(simulate_trials(10)) # Loads the package.
count <- 5000
short_seconds <- system.time(simulate_trials(200))[[1]]
long_seconds <- system.time(result <- simulate_trials(200 + count))[[1]]
write.csv(
  data.frame(seconds = (long_seconds - short_seconds) / count, power = result$overallReject, count),
  commandArgs(TRUE)[1], row.names = FALSE
)
