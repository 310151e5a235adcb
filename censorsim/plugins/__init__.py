"""Execution of user code. It runs in child processes, which exchange only data with the run."""
