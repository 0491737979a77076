"""Selectors that train models to judge subsets of the features. Each public file here defines `select`."""
