# A peer's coefficients on saved data sets, and its CPU seconds for each fit.
# Usage: Rscript estimators.R ESTIMATOR DATA.csv OUT.csv [check]
args <- commandArgs(TRUE)
name <- args[1]
needed <- switch(name, bj = "rms", gehan = "quantreg", tobit_ss = "mgcv", "survival")
suppressMessages(library(needed, character.only = TRUE))

likelihood <- function(law) function(d) survreg(Surv(d$z, d$event) ~ d$x, dist = law)$coefficients

# bj.fit stops when a sum of squares changes by 0.1%, which can be 0.4 SEs short of the solution.
# It is timed like that, but goes on when its results are to be checked.
bj_control <- if (length(args) > 3) list(iter.max = 30, eps = 1e-7) else list(iter.max = 100)

fit <- switch(name,
  tobit = likelihood("gaussian"),
  weibull = likelihood("extreme"),
  bj = function(d) {
    found <- rms:::bj.fit(d$x, cbind(d$z, d$event), control = bj_control)
    if (found$fail) rep(NA, ncol(d$x) + 1) else found$coefficients
  },
  # Gehan's loss as a median regression on differences of rows (Jin, Lin, Wei and Ying 2003).
  gehan = function(d) {
    pairs <- list(rep(which(d$event == 1), each = length(d$z)), rep(seq_along(d$z), sum(d$event)))
    dx <- d$x[pairs[[1]], ] - d$x[pairs[[2]], ]
    dz <- d$z[pairs[[1]]] - d$z[pairs[[2]]]
    rq.fit(rbind(dx, -colSums(dx)), c(dz, 1e6), method = "fn")$coefficients
  },
  tobit_ss = function(d) {
    model <- gam(y ~ x1 + x2 + s(t, bs = "cr", k = 20), cnorm(), d, method = "REML")
    model$coefficients[c("x1", "x2")]
  }
)

prepare <- function(d) {
  x <- as.matrix(d[startsWith(names(d), "x")])
  c(as.list(d), list(x = x, y = cbind(d$z, ifelse(d$event == 1, d$z, Inf))))
}
rows <- read.csv(args[2])
sets <- lapply(split(rows, rows$replicate), prepare)
sink(nullfile())  # bj.fit prints when it meets a cycle.
warm_up <- lapply(sets[1:3], fit)
used <- system.time(coefficients <- lapply(sets, fit))
seconds <- (used[["user.self"]] + used[["sys.self"]]) / length(sets)
write.csv(data.frame(do.call(rbind, coefficients), seconds), args[3], row.names = FALSE)
