"""Measures Corf beside other parameter servers; see docs/comparison.md."""
