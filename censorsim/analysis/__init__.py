"""`censorsim fit`: the analysis of one real data set."""
