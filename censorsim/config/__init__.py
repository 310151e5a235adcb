"""Loading and validating a study file. It imports no numerical library."""
