"""What a folder's decisions say so far, for the labelling page and the terminal."""

import numpy as np
import pandas as pd

from cry_experiments.common.text import count_noun
from cry_experiments.data.agreement import measure_agreement
from cry_experiments.data.extraction import NO_CRY
from cry_experiments.data.groups import subject_key
from cry_experiments.data.raters import CONSENSUS, find_disputed, select_comparable
from cry_experiments.data.stretches import Stretches
from cry_experiments.evaluation.heard_sample import HeardSample
from cry_experiments.evaluation.intervals import FEW_SUBJECTS, Estimate
from cry_experiments.reports.terminal import Headline, Summary


def summarise_decisions(stretches: Stretches, ratings: pd.DataFrame) -> Summary:
    """Yield the detector's figures, and then the raters' agreement."""
    yield from _summarise_sample(stretches, ratings)
    yield from _summarise_agreement(ratings)


def _summarise_sample(stretches: Stretches, ratings: pd.DataFrame) -> Summary:
    sample = HeardSample.of(stretches, ratings)
    minutes = Estimate(*(seconds / 60 for seconds in sample.crying_seconds))
    figures = {
        "Precision: the found time that is crying": _format(sample.precision, ".2f"),
        "Recall: the crying time that was found": _format(sample.recall, ".2f"),
        "Minutes of crying, as found": f"{stretches.found_seconds / 60:,.1f}",
        "Minutes of crying, corrected": _format(minutes, ",.1f"),
    }
    yield Headline("The detector")
    yield pd.DataFrame(figures.items(), columns=["Figure", "Value (95% interval)"])
    yield f"Heard so far: {sample.heard:,} of the {stretches.sample:,} in the random sample. Only those count."
    if sample.unsure:
        yield f"No rater was sure of {sample.unsure:,}. The intervals allow for either answer."
    if sample.heard == stretches.sample:
        yield "For narrower intervals, start `cry app` again with a larger --sample."


def _summarise_agreement(ratings: pd.DataFrame) -> Summary:
    yield Headline("The raters")
    counts = ratings["rater"][ratings["rater"] != CONSENSUS].value_counts(sort=False)
    if len(counts):
        yield "Decisions: " + ", ".join(f"{count:,} by {rater}" for rater, count in counts.items()) + "."

    subjects = ratings["subject"].mask(ratings["subject"] == "", ratings["file"]).map(subject_key)
    comparable = select_comparable(ratings.assign(subject=subjects))
    cries = comparable[comparable["answer"] != NO_CRY]
    pairs = [(pair, "") for pair in measure_agreement(comparable)]
    if not pairs:
        yield "Agreement needs two raters who are sure of the same stretches."
        return
    if cries["answer"].nunique() > 1:
        pairs += [(pair, ", where both heard a cry") for pair in measure_agreement(cries)]
    rows = [(" and ".join(pair.raters) + scope, f"{pair.clips:,}", pair.format_kappa()) for pair, scope in pairs]
    yield pd.DataFrame(rows, columns=["Raters", "Stretches", "Cohen's kappa"])

    if (fewest := min(pair.subjects for pair, _ in pairs)) < FEW_SUBJECTS:
        yield f"An interval over {count_noun(fewest, 'infant')} says little about other infants."
    if unsettled := len(find_disputed(ratings)):
        yield f"Not yet settled, and so left out of training: {count_noun(unsettled, 'disagreement')}."


def _format(estimate: Estimate, number_format: str) -> str:
    return "not known yet" if np.isnan(estimate.value) else estimate.brief(number_format, number_format)
