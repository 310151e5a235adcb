"""The array types that simulation, estimators and metrics share."""
