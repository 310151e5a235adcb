"""The `solve` command: the value of a factor at which a measure meets a target."""
