"""python -m benchmarks.labelling_intervals: how often the labelling page's intervals hold a simulated truth."""

import numpy as np
import pandas as pd

from cry_experiments.data.agreement import measure_agreement
from cry_experiments.data.raters import tidy_ratings
from cry_experiments.data.stretches import Stretches
from cry_experiments.evaluation.heard_sample import HeardSample

DRAWS = 200
STRETCHES = 5000
SAMPLE = 100
SHARES = [0.6, 0.3, 0.1]


def draw_rates(mean: float, infants: int, rng: np.random.Generator) -> np.ndarray:
    """Return a rate for each infant. They differ widely."""
    return rng.beta(4 * mean, 4 * (1 - mean), infants)


def check_detector(infants: int, precision: float, missed: float, rng: np.random.Generator) -> dict[str, bool]:
    subjects = rng.integers(infants, size=STRETCHES)
    found = rng.random(STRETCHES) < 0.1
    seconds = rng.uniform(1, 15, STRETCHES)
    rates = np.where(found, draw_rates(precision, infants, rng)[subjects], draw_rates(missed, infants, rng)[subjects])
    crying = rng.random(STRETCHES) < rates

    population = pd.DataFrame({"file": "", "subject": subjects, "start": 0, "end": seconds, "found": found})
    sample = population.groupby("found").sample(SAMPLE // 2, random_state=rng)
    ratings = pd.DataFrame(
        {"item": sample.index, "rater": "A", "label": np.where(crying[sample.index], "cry", "no cry")}
    )
    stretches = Stretches(sample, SAMPLE, seconds[found].sum(), seconds[~found].sum())
    heard = HeardSample.of(stretches, tidy_ratings(ratings))

    hits = seconds[found & crying].sum()
    total = seconds[crying].sum()
    checks = {
        "precision": (heard.precision, hits / seconds[found].sum()),
        "recall": (heard.recall, hits / total),
        "crying time": (heard.crying_seconds, total),
    }
    return {name: estimate.low - 1e-9 <= truth <= estimate.high + 1e-9 for name, (estimate, truth) in checks.items()}


def check_kappa(infants: int, kappa: float, rng: np.random.Generator) -> bool:
    """The second rater copies the first at a rate, and else guesses. Over all infants, that rate is kappa."""
    subjects = rng.integers(infants, size=SAMPLE)
    first, guesses = rng.choice(len(SHARES), (2, SAMPLE), p=SHARES)
    second = np.where(rng.random(SAMPLE) < draw_rates(kappa, infants, rng)[subjects], first, guesses)
    rows = pd.DataFrame({"item": range(SAMPLE), "subject": subjects})
    [pair] = measure_agreement(pd.concat([rows.assign(rater="A", answer=first), rows.assign(rater="B", answer=second)]))
    return pair.low <= kappa <= pair.high


def main() -> None:
    rng = np.random.default_rng(0)
    for infants in (2, 5, 20):
        for precision, missed, kappa in [(0.6, 0.05, 0.6), (0.97, 0.005, 0.9)]:
            draws = [
                check_detector(infants, precision, missed, rng) | {"kappa": check_kappa(infants, kappa, rng)}
                for _ in range(DRAWS)
            ]
            print(f"{infants} infants, precision {precision}, kappa {kappa}:", pd.DataFrame(draws).mean().to_dict())


if __name__ == "__main__":
    main()
