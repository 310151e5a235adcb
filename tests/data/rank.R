# Gehan's fits of log time from R's quantreg, which shares no code with censorsim.
# Usage: Rscript rank.R rank_expected.json   (it reads the cases there, and prints them refitted)
suppressMessages({library(quantreg); library(jsonlite)})
file <- commandArgs(TRUE)[1]

# Gehan's loss, the sum over events i and all rows j of max(e_j - e_i, 0), over n^2.
gehan_loss <- function(e, event) sum(pmax(outer(-e[event], e, "+"), 0)) / length(e)^2

# Its exact minimum, as a median regression on pairwise differences (Jin, Lin, Wei and Ying 2003).
gehan <- function(X, z, event) {
  i <- rep(which(event), each = length(z)); j <- rep(seq_along(z), sum(event))
  D <- X[i, , drop = FALSE] - X[j, , drop = FALSE]
  rq.fit(rbind(D, -colSums(D)), c(z[i] - z[j], 1e7), method = "fn", eps = 1e-9)$coefficients
}

one_case <- function(case) {
  linear <- unlist(case$linear)
  data <- na.omit(read.csv(file.path(dirname(file), case$data))[c(case$time, case$event, linear)])
  time <- data[[case$time]]; event <- data[[case$event]] == case$event_value; X <- as.matrix(data[linear])
  b <- gehan(X, log(time), event)
  case$gehan <- list(estimate = as.list(setNames(unname(b), linear)), loss = gehan_loss(drop(log(time) - X %*% b), event))
  case
}
cat(toJSON(lapply(read_json(file), one_case), auto_unbox = TRUE, digits = I(12), pretty = TRUE), "\n")
