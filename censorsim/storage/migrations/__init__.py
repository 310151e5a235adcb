"""Conversions of results stored in earlier formats."""
