"""Measures Corf beside other parameter servers; see docs/performance.md."""
