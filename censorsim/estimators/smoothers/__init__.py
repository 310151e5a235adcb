"""Smoothers of the term in t."""
