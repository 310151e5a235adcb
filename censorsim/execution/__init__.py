"""Planning a study, scheduling its tasks and collecting their results."""
