"""A scored run in a few lines."""

from cry_experiments.progress import results, table
from cry_experiments.reports.run import PART_TITLES, Report


def show_summary(report: Report) -> None:
    assessment = report.assessment
    results.print(f"\n{report.sentence}\n", style="bold")
    for part in reversed(report.confusion_plots):  # the headline last, above its classes
        scores = assessment.parts[part]
        results.print(PART_TITLES[part])
        results.print(f"  UAR       {scores.uar} against chance {scores.chance:.3f}")
        results.print(f"  Accuracy  {scores.accuracy:.3f} against the majority class {scores.majority_accuracy:.3f}")
        if whole := assessment.recordings.get(part):
            results.print(f"  By recording, of which there are {len(whole.predictions):,}: UAR {whole.uar}")
    per_class = assessment.headline.per_class[["clips", "subjects", "recall"]]
    results.print(table(["Class", "Clips", "Subjects", "Recall"], per_class.itertuples()))
    for note in report.notes:
        results.print(note)
    results.print(f"Verdict: {assessment.verdict}")
