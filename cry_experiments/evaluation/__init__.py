"""Scores, intervals and verdicts. All are computed from a table of predictions.

`predictions.py` describes that table, and `task.py` what is predicted. `scores.py` scores one part of the table, and
is the place to add a metric. `subjects.py` pools a subject's clips, `parts.py` scores every part, and
`assessment.py` gives the verdict.
"""
