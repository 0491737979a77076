from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.runs import new_run
from cry_experiments.tracking.ui_app import add_missing_scores
from tests.support import log_released_run


def test_the_runs_of_an_earlier_release_get_their_scores_for_the_table(client, experiment):
    trained = find_run(log_released_run(client, experiment))
    with new_run("sweep", "sweep", experiment, RunTags(winner=trained.id)).ending() as sweep:
        sweep.log_metrics({"best_cv_uar": 1})
    with new_run("audit", "audit", experiment).ending() as audit:
        audit.log_metrics({"uar_by_clip": 0.9, "uar_by_subject": 0.5})

    add_missing_scores(client)
    score = "{cv_uar:.3f} ({cv_uar_low:.2f} to {cv_uar_high:.2f}) cv_uar".format(**trained.metrics)
    assert [find_run(run.id).tags.score for run in (trained, sweep, audit)] == [score, score, "0.500 uar_by_subject"]
