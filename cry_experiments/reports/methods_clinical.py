"""The sentences of a paper's methods on the covariates, the calibration and the decision curve."""

from collections.abc import Iterator

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.predictions import training_shares_of
from cry_experiments.reports.run_record import RunRecord


def describe_covariates(assessment: Assessment) -> Iterator[str]:
    """Yield how the sound was compared with the covariates, if there were any."""
    added = assessment.added_value
    if added is None:
        return
    model = "a logistic regression with a ridge penalty and balanced classes"
    if not assessment.task.classes:
        model = "a ridge regression"
    yield (
        f"On the same folds, {model} was fitted on {added.names}, with a row for each {assessment.unit}. Numbers "
        "entered linearly and as cubic splines of their ranks, and a few covariates also as pairwise products, "
        "whose penalty an inner cross-validation chose. "
        "A missing number became the training median, with an indicator, and a missing category was one more category."
    )
    yield (
        "A second such model also took the answers of the model of the sound, which came from an inner "
        "cross-validation of each fold's training clips."
    )
    method = " (DeLong et al., 1988)" if added.metric == "auc" else ""
    yield f"The added {added.metric_title} is the second's less the first's, with a paired t interval{method}."
    if assessment.correction:
        yield "It is not corrected for the choice of the model of the sound."


def describe_risks(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    """Yield how the calibration and the decision curve were computed."""
    if not assessment.task.classes:
        yield (
            "The calibration slope is that of the labels on the answers, and the intercept is their mean difference. "
            "Both have jackknife intervals."
        )
        return
    if assessment.has_one_class:
        return

    if "cv" in assessment.parts:
        yield "As risks, held-out probabilities were scaled by a temperature that was fitted on other folds."
    if record.balances_classes:
        source = "in cross-validation" if "cv" in assessment.parts else "in this corpus"
        if len(training_shares_of(assessment.predictions)):
            source = "in the model's training data"
        yield (
            "They take the classes to be equally likely, so they were adjusted by Bayes' rule to the classes' shares "
            f"{source}."
        )
    prevalence = f", at an assumed prevalence of {assessment.prevalence:g}" if assessment.prevalence else ""
    yield (
        f"By {assessment.unit}, and for one class against the rest, we give the calibration slope, intercept and Brier "
        f"score (Van Calster et al., 2019) with jackknife intervals, and the net benefit (Vickers & Elkin, 2006)"
        f"{prevalence}."
    )
