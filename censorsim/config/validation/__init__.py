"""Checks that involve more than one key of a study."""
