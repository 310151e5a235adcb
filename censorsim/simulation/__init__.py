"""Simulation of data sets, calibration of their censoring, and their true parameter values."""
