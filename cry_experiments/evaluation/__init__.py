"""Scores, intervals and verdicts. All are computed from a table of predictions.

`predictions.py` describes that table, and `task.py` what is predicted. `scores.py` scores one part of the table, and
is the place to add a metric. `assessment.py` puts the parts together, and gives the verdict.
"""
