"""Scores, intervals, plots and reports. All are computed from a table of predictions."""
