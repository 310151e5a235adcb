"""The methods paragraph of a report."""
