"""The `archive` and `verify` commands: a study and its results as one checkable zip file."""
