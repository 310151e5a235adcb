"""Estimators: a correction for censoring × a model, on a batch of data sets."""
