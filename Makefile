# Every target sets up .venv by itself. All that is needed is Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CENSORSIM := $(BIN)/censorsim
PRINTED := linear_tables plm_n50 plm_n200
CENSORED := linear_censored plm_censored
EXAMPLES := additive aft delayed_effect delayed_entry morris koenker prediction selection
SHARDS ?= 10
SBATCH ?=
ARGS ?=

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help run tables censored $(PRINTED) $(CENSORED) $(EXAMPLES) figures results cluster colon kidney stanford \
	kernels test test-unit docs oldest lint bench calibration

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z].*## / {printf "  make %-16s %s\n", $$1, $$2}' Makefile
	@echo 'ARGS passes options on, as in: make run ARGS="--replicates 10 --jobs 4"'

run: plm_n50 ## The main job: the 2022 paper's table at n = 50
tables: $(PRINTED) ## All the printed tables, and a count of the cells inside
	$(CENSORSIM) status $(PRINTED:%=configs/%.yaml)
linear_tables: ## 2017, Tables 1 and 2
plm_n50: ## 2022, Table 1 at n = 50
plm_n200: ## 2022, Table 1 at n = 200
censored: $(CENSORED) ## Both designs under real censoring
linear_censored: ## The 2017 design under real censoring
plm_censored: ## The 2022 design under real censoring
additive: ## Four smoothers under four corrections, with two smooth terms
aft: ## Chiou, Kang and Yan (2015): rank, likelihood and least-squares estimators
morris: ## Morris, White and Crowther (2019): Cox, Weibull and exponential models
delayed_effect: ## SimNPH: the log-rank test in a trial with a delayed treatment effect
delayed_entry: ## The bias from ignoring delayed entry
koenker: ## Koenker (2008), with estimators in R. Needs R and quantreg
prediction: $(VENV)/developing ## Cox, networks, a forest and a lasso as predictors. Installs scikit-survival
selection: ## Variable selection by a lasso plug-in, with p > n

$(PRINTED) $(CENSORED) $(EXAMPLES): $(VENV)/installed
	$(CENSORSIM) run configs/$@.yaml $(ARGS)

figures: tables censored ## Figures and report.html for all five studies
	for study in $(PRINTED) $(CENSORED); do $(CENSORSIM) report results/$$study >/dev/null || exit; done
	cp results/plm_censored/figures/lollipop_mse.png docs/true_mse.png

results: figures $(EXAMPLES) colon kidney stanford ## Everything in results/

cluster: $(VENV)/installed ## Submit the printed tables to Slurm (SHARDS=10 SBATCH="--time=30")
	for study in $(PRINTED); do \
		$(CENSORSIM) submit configs/$$study.yaml --shards $(SHARDS) $(ARGS) -- $(SBATCH) || exit; done

colon: $(VENV)/installed ## A paper's application section, on the colon cancer trial
	$(CENSORSIM) fit configs/colon.csv --time time --event status --log --baseline rx=Obs --baseline extent=3 \
		--formula "rx + sex + I(age / 10) + node4 + C(extent)" \
		--estimators gehan,bj,weibull,loglogistic,tobit $(ARGS)

kidney: $(VENV)/installed ## The 2022 paper's model on the kidney data
	$(CENSORSIM) fit configs/kidney.csv --time time --event status --linear age,sex,disease \
		--smooth frail $(ARGS) --estimators "ss, bj_ss, {name: tobit_ss, use: ss, correction: tobit}, \
		{name: ffnn_with_answer, use: ffnn, correction: none, extra_inputs: [event, synthetic], \
		early_stopping: false, select: all_rows}, {name: bj_ffnn, use: ffnn, correction: buckley_james}"

stanford: $(VENV)/installed ## The 2017 paper's estimators on the Stanford heart data
	$(CENSORSIM) fit configs/stanford2.csv --time time --event status --linear age,t5 --log \
		--estimators wls,sdt,bj,tobit $(ARGS)

kernels: $(VENV)/developing
	$(BIN)/python -m compileall -q censorsim
	$(CENSORSIM) compile

# Many tests wait on other processes, so three at once suit two cores too.
test: kernels ## The tests. Those whose programs are not installed are skipped, and listed
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-unit: kernels ## The quick tests: those of one process, under about a second each
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

docs: $(VENV)/developing ## The manual as a searchable site, at build/site/docs/index.html
	$(BIN)/sphinx-build --fail-on-warning --quiet --conf-dir docs . build/site

oldest: ## The tests again, on the oldest versions that pyproject.toml allows
	mkdir -p build
	sed -nE 's/.*"([a-z0-9-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml | grep -v hatchling >build/oldest.txt
	PIP_CONSTRAINT=$(CURDIR)/build/oldest.txt $(MAKE) test VENV=build/oldest

lint: $(VENV)/developing ## Style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: ## Benchmarks against R and Python peers. Needs conda, and about 90 minutes
	PYTHON=$(PYTHON) benchmarks/setup.sh
	for part in waits estimators hazards prediction solve additive observation studies single_fits scaling large_inputs smoothing networks; do \
		benchmarks/.peers/python/bin/python benchmarks/$$part.py || exit; done

calibration: $(VENV)/installed ## Coverage of every default interval on hard designs, in results/calibration.csv
	$(BIN)/python benchmarks/calibration.py --output results/calibration.csv $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/developing: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/installed
