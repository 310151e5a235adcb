"""The tables of a study, independent of their output format."""
