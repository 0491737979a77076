"""How often the sound is said to add to the covariates: where it only mirrors them, and where it truly adds.

python -m benchmarks.added_value [DRAWS [DESIGN ...]], where a design is its position in the list below.

The folds, the inner folds, the covariates' models and the interval are those of a real run. The model of the sound is a
ridge regression, which fits in no time.
"""

import sys
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pandas as pd
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from cry_experiments.config import Config
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.models.linear_solvers import fit_ridge
from cry_experiments.splitting import stratified_group_kfold
from cry_experiments.splitting.folds import make_folds
from cry_experiments.training.covariates import add_covariate_answers
from feature_store.runtime.workers import Workers

_FEATURES = 20
_EFFECTS = {
    "no effect": lambda age, sex: 0 * age,
    "a line": lambda age, sex: age,
    "a U": lambda age, sex: age**2,
    "a step": lambda age, sex: np.sign(age - 0.3),
    "a wave": lambda age, sex: np.sin(3 * age),
    "opposite lines by sex": lambda age, sex: age * (2 * sex - 1),
}


@dataclass(frozen=True)
class Design:
    """A kind of corpus. The label follows from age's `effect`, which the sound mirrors almost without noise."""

    subjects: int
    effect: str
    classes: int = 2
    """With 0, the label is a number."""
    hidden_cause: float = 0
    """The strength of another cause of the label, which only the sound tells. Age's effect has a strength of 1.5."""

    def __str__(self) -> str:
        label = f"{self.classes} classes" if self.classes else "a number"
        return f"{self.subjects} subjects, {label}, {self.effect} | {'Yes' if self.hidden_cause else 'No'}"


DESIGNS = (
    Design(40, "a line"),
    Design(100, "no effect"),
    Design(100, "a line"),
    Design(100, "a U"),
    Design(300, "a step"),
    Design(300, "a wave"),
    Design(300, "opposite lines by sex"),
    Design(100, "a U", classes=3),
    Design(100, "a U", classes=0),
    Design(40, "a line", hidden_cause=2),
    Design(100, "a line", hidden_cause=2),
    Design(300, "a U", hidden_cause=1),
    Design(100, "a line", classes=3, hidden_cause=2),
    Design(100, "a line", classes=0, hidden_cause=2),
)


def draw_corpus(design: Design, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return clips with `age` and `sex`, and their features. A subject has from 1 to 30 clips."""
    age, hidden = rng.normal(size=(2, design.subjects))
    sex = rng.integers(2, size=design.subjects)
    effect = _EFFECTS[design.effect](age, sex)
    effect = (effect - effect.mean()) / (effect.std() or 1)
    liability = 1.5 * effect + design.hidden_cause * hidden + rng.logistic(size=design.subjects)
    labels = pd.qcut(liability, design.classes, labels=False).astype(str) if design.classes else liability

    voices = rng.normal(size=(design.subjects, _FEATURES))
    voices[:, :4] = 0.2 * voices[:, :4] + np.column_stack([effect, effect, age, hidden])
    subjects = np.repeat(np.arange(design.subjects), rng.lognormal(0.7, 1, design.subjects).clip(1, 30).astype(int))
    names = [rng.bytes(8).hex() for _ in subjects]
    clips = {"clip": names, "audio": names, "recording": names, "subject": subjects.astype(str)}
    clips |= {"label": labels[subjects], "age": age[subjects], "sex": np.array(["f", "m"])[sex[subjects]]}
    features = voices[subjects] + 0.3 * rng.normal(size=(len(subjects), _FEATURES))
    return pd.DataFrame(clips).assign(partition="development", fold=""), features


def measure_gain(design: Design, seed: int) -> Estimate:
    """Return what the sound adds to age and sex in one draw of a corpus."""
    clips, features = draw_corpus(design, np.random.default_rng(seed))
    with threadpool_limits(1):
        clips = make_folds(clips, Config()).clips
        inner = {}
        for fold in clips["fold"].unique():
            training = clips[clips["fold"] != fold]
            numbers = stratified_group_kfold(training["label"], training["group"], 4)
            inner[fold] = _cross_validate(training.assign(fold=numbers), features)
        covariates = clips.set_index("clip")[["age", "sex"]]
        predictions = add_covariate_answers(_cross_validate(clips, features), inner, covariates)
    added = Assessment(predictions, "subject").added_value
    assert added is not None
    return added.estimates["added"]


def _cross_validate(clips: pd.DataFrame, features: np.ndarray) -> pd.DataFrame:
    is_number = clips["label"].dtype.kind == "f"
    targets = clips[["label"]] if is_number else pd.get_dummies(clips["label"], prefix="p", dtype=float)
    inputs = features[clips.index]
    weights = 1 / clips.groupby("subject")["subject"].transform("size").to_numpy()
    outputs = np.empty(targets.shape)
    for fold in clips["fold"].unique():
        held_out = (clips["fold"] == fold).to_numpy()
        coef, intercept = fit_ridge(inputs[~held_out], targets.to_numpy()[~held_out], 20, weights[~held_out])
        outputs[held_out] = inputs[held_out] @ coef + intercept

    table = clips[["clip", "subject", "group", "unit", "fold", "label"]].assign(part="cv")
    if is_number:
        return table.assign(predicted=outputs[:, 0], baseline=clips["label"].mean())
    probabilities = pd.DataFrame(softmax(4 * outputs, axis=1), clips.index, targets.columns)
    return table.assign(predicted=probabilities.idxmax(axis=1).str.removeprefix("p_"), **probabilities)


def main(draws: int = 200, *positions: int) -> None:
    print("| Corpus, and the effect of age | The sound adds | Draws | The interval clears 0 | Mean gain |")
    print("|---|---|---|---|---|")
    with Workers.of(None).start() as executor:
        for design in [DESIGNS[position] for position in positions] or DESIGNS:
            gains = pd.DataFrame(list(executor.map(measure_gain, repeat(design, draws), range(draws))))
            share = (gains["low"] > 0).mean()
            print(f"| {design} | {draws} | {share:.1%} | {gains['value'].mean():+.3f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
