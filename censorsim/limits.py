"""Upper limits on the size of input. docs/config.md lists them for users."""

MAX_CONFIG_BYTES = 1_000_000
MAX_CONFIG_DEPTH = 20
MAX_CONFIG_VALUES = 50_000  # After aliases are expanded.
MAX_EXPRESSION_CHARACTERS = 5_000
MAX_EXPRESSION_DEPTH = 200
MAX_DESIGN_CHARACTERS = 20_000_000  # Scenarios × the length of all expressions.
MAX_ROWS = 10_000_000
MAX_CELLS = 100_000_000  # Rows × columns of one data set.
MAX_COVARIATES = 500  # Declared individually.
MAX_BLOCK_COVARIATES = 5_000  # Including the members of blocks.
MAX_SCENARIO_FACTORS = 100  # Distinct factors set under `scenarios`.
MAX_REPLICATES = 100_000_000
MAX_SCENARIOS = 10_000
MAX_ESTIMATORS = 200
MAX_RESAMPLES = 100_000
MAX_UNITS = 50
MAX_MEASURES = 100  # Defined under `measures`.
MAX_FIGURES = 100
MAX_SHARDS = 100_000
MAX_DATA_BYTES = 2_000_000_000
MAX_PUBLISHED_BYTES = 10_000_000
MAX_LEVELS = 100  # Distinct values of a text covariate.
MAX_GROUPS = 20  # Compared by a log-rank test.
MAX_TRACKED_FILES = 10_000  # Files read by one plug-in or data function.
MAX_PLUGIN_VALUES = 1_000  # Entries in the `values` of a plug-in, and in `estimands`.
