"""What every run says about its corpus."""

from cry_experiments.data.corpus import Corpus
from cry_experiments.data.skipped import Skipped
from cry_experiments.progress import messages, say, table
from cry_experiments.text import count, some


def corpus_notes(corpus: Corpus, skipped: list[Skipped]) -> list[str]:
    notes = ["This corpus is synthetic: its scores say nothing about real cries."] if corpus.source.synthetic else []
    if skipped:
        listed = some(f"{clip} ({reason})" for clip, reason in skipped)
        notes.append(f"{count(len(skipped), 'clip')} left out, all listed in skipped.csv: {listed}.")
    if corpus.has_subjects and not corpus.clips["subject"].duplicated().any():
        notes.append("Each subject has one clip, so it can't be checked that they are different infants.")
    return notes + corpus.notes


def show_census(corpus: Corpus) -> None:
    subjects = count(len(set(corpus.clips["subject"]) - {""}), "known subject")
    features = f"{count(len(corpus.feature_names), 'feature')} ({corpus.feature_set})"
    say(f"{corpus.source.title}: {count(len(corpus.clips), 'clip')} from {subjects}, {features}")
    rows = [
        (name, row.clips, len(row.subjects), ", ".join(_shortened(subject) for subject in row.subjects[:3]))
        for name, row in corpus.census().iterrows()
    ]
    messages.print(table(["Class", "Clips", "Subjects", "Such as"], rows))


def _shortened(name: str) -> str:
    return name if len(name) <= 14 else f"{name[:6]}…{name[-6:]}"
