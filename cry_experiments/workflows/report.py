"""`cry report`."""

from cry_experiments.workflows.result import Result


class RunReport(Result):
    pass
