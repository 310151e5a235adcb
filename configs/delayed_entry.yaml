# yaml-language-server: $schema=censorsim.schema.json
# A cohort that is recruited some time after the origin, such as diagnosis. Whoever has the event
# before recruitment is never seen, so the rows seen have survived for longer than the population.
# A fit that ignores the entry times counts the time before entry as time at risk.
title: "The bias from ignoring delayed entry"
replicates: 5000

n: 300
factors:
  recruitment:
    early: uniform(0, 1)
    late: uniform(0, 5)
    later if exposed: uniform(0, 2) + 2 * exposed
covariates:
  exposed: bernoulli(0.5)
hazard: 0.15 * time^0.5         # A Weibull baseline with shape 1.5, and a median of 3.6.
beta: {exposed: 0.5}
entry: recruitment
censoring:
  level: 30%                    # Among the rows seen.
  time: exponential(1)          # It runs from entry.
# Kaplan–Meier has no covariates, so it stays biased where the exposure affects both entry and T.
estimands:
  survival_5: {survival: 5}

estimators:
  - cox
  - {name: cox_naive, use: cox, entry: ignore}
  - kaplan_meier
  - {name: kaplan_meier_naive, use: kaplan_meier, entry: ignore}

labels:
  recruitment: Entry
  cox: Cox
  cox_naive: Cox, entry ignored
  kaplan_meier: Kaplan–Meier
  kaplan_meier_naive: Kaplan–Meier, entry ignored

tables:
  - title: "The log hazard ratio of the exposure, whose true value is 0.5"
    label: "tab:delayed_entry"
    terms: exposed
    measures: [bias, emp_se, mean_se, coverage]
    mcse: note
    rows: [recruitment, estimator]
    estimators: [cox, cox_naive]
  - title: "The probability of surviving beyond time 5"
    label: "tab:delayed_entry_survival"
    terms: survival_5
    measures: [mean, bias, coverage]
    mcse: note
    rows: [recruitment, estimator]
    estimators: [kaplan_meier, kaplan_meier_naive]
  - title: "The proportion of the population that is never seen"
    label: "tab:delayed_entry_truncated"
    measures: truncated
    rows: [recruitment, estimator]
    estimators: cox
