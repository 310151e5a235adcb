"""Compiled loops, which write their results into arrays that the caller allocates.

The tests compare them with slow reference implementations.
"""
