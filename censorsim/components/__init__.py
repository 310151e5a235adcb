"""Registries of corrections, models, censoring mechanisms and measures, without NumPy."""
