"""A paper's methods paragraph and result, written as Markdown from what a run logged.

Each `_describe_` function yields the sentences of one topic. Those on the features and the model are in
`methods_pipeline.py`. Words in braces are for the author to replace. The works that may be cited are at the end.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from cry_experiments.common.text import count_noun, escape_markdown, join_with_and, sorted_names
from cry_experiments.data.named import pain
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import CV_VARIANCE_INFLATION
from cry_experiments.evaluation.predictions import CLIP_COUNT
from cry_experiments.evaluation.screening import ROC_DRAWS
from cry_experiments.pipeline.ensemble import ENSEMBLE
from cry_experiments.reports.description import format_p_value
from cry_experiments.reports.methods_clinical import describe_covariates, describe_risks
from cry_experiments.reports.methods_pipeline import describe_features, describe_model
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunRecord
from feature_store.augmentation import CONDITIONS, MATCHED_BAND_HERTZ, MATCHED_NOISE_DB, MATCHED_ROOM_SECONDS

_CREDITS = {
    "pain": pain.CREDIT,
    "donateacry": "github.com/gveres/donateacry-corpus, labelled by the parents who uploaded the clips; ODbL 1.0",
}


def render_methods(record: RunRecord, report: Report, subgroup_columns: Sequence[str]) -> str:
    """Return the text of methods.md: the methods, the result and the works that they cite."""
    assessment = report.assessment
    sentences = [*_describe_corpus(record, assessment), *_describe_segmentation(record.options)]
    if not record.is_evaluation:
        sentences += describe_features(record)
    sentences += describe_model(record, has_classes=bool(assessment.task.classes))
    sentences += _describe_splits(record, assessment)
    sentences += _describe_unit(record, assessment)
    sentences += _describe_model_selection(record, assessment)
    sentences += _describe_threshold(record, assessment)
    sentences += _describe_stress(assessment)
    sentences += _describe_intervals(record, assessment)
    sentences += describe_covariates(assessment)
    sentences += describe_risks(record, assessment)
    sentences += _describe_permutations(record, assessment)
    sentences += _describe_further_analyses(subgroup_columns, report.effects)
    sentences += _describe_confounds(record, assessment)
    sentences += _describe_software(record)
    methods = " ".join(sentences)
    result = " ".join(_describe_result(record, report))

    blocks = ["# Methods", _escape_for_pandoc(methods), "# Result", _escape_for_pandoc(result)]
    references = [f"- {REFERENCES[citation]}" for citation in sorted(REFERENCES) if f"({citation})" in methods]
    if references:
        blocks += ["# References", "\n".join(references)]
    blocks.append(f"Made from run {record.id}. Replace any words in braces.")
    return "\n\n".join(blocks) + "\n"


def _describe_corpus(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    rows = assessment.predictions[assessment.predictions["part"] != "cv"]  # the final fit answers each clip once
    if record.tags.synthetic:
        credit = "generated sounds, which say nothing of real cries"
    else:
        credit = _CREDITS.get(record.options["data"], "{its source, licence and ethics approval}")
    yield f"We used {_format_size(rows)} of the corpus {record.tags.corpus_name} ({credit})."

    if assessment.task.classes:
        sizes = [f"{name} ({_format_size(rows[rows['label'] == name])})" for name in sorted_names(rows["label"])]
        yield f"The classes were {join_with_and(sizes)}."
        unscored = sorted(set(assessment.task.classes) - set(rows["label"]))
        if unscored and not record.is_evaluation:
            yield f"Clips of {join_with_and(unscored)}, not counted here, were trained on but could not be scored."
    else:
        lowest, median, highest = rows["label"].quantile([0, 0.5, 1])
        yield f"The target, {record.options['label']}, ranged from {lowest:g} to {highest:g} (median {median:g})."

    if excluded := record.flow.excluded:
        left_out = count_noun(sum(count.clips for count in excluded.values()), "further clip")
        reasons = "; ".join(f"{reason}: {count.clips:,}" for reason, count in excluded.items())
        yield f"We left out {left_out} ({reasons})."


def _describe_segmentation(options: Mapping[str, Any]) -> Iterator[str]:
    if window := options.get("window"):
        yield f"Clips were windows of {float(window):g} s, one every {float(options.get('hop', window)):g} s."
    elif options.get("segment") == "cries":
        detector = f" ({options['detector']})" if "detector" in options else ""
        yield f"Clips were the cries that the software's detector{detector} found in the recordings."
    elif options.get("segment") == "given":
        tier = f" in the tier {options['tier']}" if "tier" in options else ""
        yield f"Clips were the segments that the corpus marks{tier}."


def _describe_splits(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    if record.is_evaluation:
        yield "Clips whose audio or subject it was known to have been trained on were not scored."

    if cv := assessment.parts.get("cv"):
        folds = cv.predictions["fold"].nunique()
        unit = record.options.get("group", "subject")
        if folds == 1:
            design = f"on one held-out fold of {_format_size(cv.predictions)}"
        elif record.options["folds"] == "loo" and assessment.split == "subject":
            design = f"by leave-one-{unit}-out cross-validation ({folds} folds), pooling the held-out predictions"
        else:
            design = f"by {folds}-fold cross-validation, pooling the held-out predictions"
        if assessment.split == "subject" and not assessment.doubt:
            design += f"; no {unit} was on both sides of a split"
        yield f"It was scored {design}."

    if assessment.verdict in ("leaky", "unverified"):
        yield f"The scores are {assessment.meaning}."
    if "test" in assessment.parts and not record.is_evaluation:
        size = _format_size(assessment.parts["test"].predictions)
        yield f"A test part of {size} was set aside, and scored by a fit on all other clips."


def _describe_unit(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    if "map_labels" in record.options:
        yield f"The corpus's labels were mapped onto the model's classes: {record.options['map_labels']}."
    if not assessment.pools_clips:
        return
    outputs = "probabilities" if assessment.task.classes else "predicted numbers"
    yield f"As each subject had one label, all scores are by subject, from the mean of its clips' {outputs}."
    if record.tags.unit and not record.is_evaluation:  # an earlier release counted clips
        yield "Every subject had the same weight in training, and any class weights and thresholds counted subjects."


def _describe_model_selection(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    if tuning := record.tuning:
        trials = count_noun(tuning.trials, "trial")
        if tuning.settings:
            trials += f" of {join_with_and(tuning.settings)}"
        yield f"The settings were the best of {trials} in Optuna (Akiba et al., 2019)."

    if record.tags.choice:
        yield (
            "An automatic search chose the features, the models and their settings on the same folds ({how many were "
            "tried: see the search's run}). The cross-validated score was corrected by repeating that whole choice on "
            "bootstrap draws of the subjects, and scoring it on the others (Tsamardinos et al., 2018)."
        )
    elif assessment.corrected:
        yield (
            "Because the choice used the same folds, the cross-validated score was corrected by bootstrap bias "
            "correction (Tsamardinos et al., 2018) over the trials and the experiment's other runs on those folds."
        )
    if assessment.correction and assessment.correction.comparisons > 1:
        yield (
            "The lower end of its interval, and its p-value, hold for all candidates at once by the max-t test "
            f"(Hothorn et al., 2008), which counted them as {assessment.correction.comparisons:.1f} independent ones."
        )


def _describe_threshold(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    screening = assessment.screening.get(assessment.headline_part)
    if screening is None:
        return
    yield f"The positive class was {screening.positive}."

    options = record.options
    if "sensitivity" in options or "specificity" in options:
        aim = "sensitivity" if "sensitivity" in options else "specificity"
        if options["model"] == ENSEMBLE:
            method = "the predictions in the other folds"
        else:
            method = "an inner cross-validation of the training clips"
        yield (
            f"In each fold, the threshold for a {aim} of {options[aim]:g} was set by {method}; "
            "the final model's was set on the out-of-fold predictions."
        )
    elif record.is_evaluation:
        yield "The answer was that of the stored model."
    else:
        yield "The answer was the likeliest class."

    if assessment.has_one_class:
        return
    source = "an assumed prevalence" if screening.given_prevalence else f"the prevalence in these {assessment.unit}s"
    yield f"Predictive values follow by Bayes' rule from {source}, {screening.prevalence:.3g}."


def _describe_stress(assessment: Assessment) -> Iterator[str]:
    if assessment.stress:
        conditions = "; ".join(CONDITIONS[stressed.condition].replace("your", "our") for stressed in assessment.stress)
        yield f"Held-out clips were altered and scored again, with each of these: {conditions}."


def _describe_intervals(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    unit = _name_sampling_unit(assessment)
    if assessment.has_one_class:
        yield (
            "As the cohort had one class, only its recall was measured. The 95% interval is an adjusted Wald interval "
            f"(Agresti & Coull, 1998) with a t quantile, at the effective number of {unit}."
        )
        return
    if assessment.task.classes:
        yield (
            "The main measure was the unweighted average recall (UAR). Its 95% interval, and that of each recall, is "
            "an adjusted Wald interval (Agresti & Coull, 1998) with a t quantile, at the effective sample size. The "
            f"design effect came from a cluster-robust variance over {unit} (Bell & McCaffrey, 2002), with two "
            "imaginary ones added to each class: one all right, and one all wrong. Intervals of the AUC use the "
            "variance for clustered data (Obuchowski, 1997) in the same way."
        )
    else:
        yield "The main measure was R², the share of the scored labels' variance that was explained."
        if "cv" in assessment.parts:
            yield "In cross-validation, the baseline was to predict each fold's training mean."
        if "test" in assessment.parts:
            yield "In the test part, the baseline was that part's own mean, whose R² is 0."
        yield (
            "The 95% interval of R² is a t interval for the log ratio of the model's and the baseline's squared "
            f"errors, by the jackknife over {unit} plus a small-sample term. The mean absolute error and Spearman's "
            "correlation have jackknife intervals too."
        )

    if _holds_out_sites(assessment):
        yield (
            f"Any further variance between values of {record.options.get('group', 'the held-out column')} was added, "
            "with Satterthwaite's degrees of freedom."
        )
        if assessment.task.classes:
            yield "For the UAR it was at least that of guessing one answer for each of those values."

    if "cv" in assessment.parts:
        fewer = ", or by less where the errors came to under one subject" if assessment.task.classes else ""
        yield (
            "As folds share training data, cross-validated variances were multiplied by "
            f"{CV_VARIANCE_INFLATION}{fewer}."
        )
    yield "The p-value against chance is that of the same test: twice the upper tail."
    if assessment.screening:
        yield f"The ROC curve's pointwise band takes its variance from {ROC_DRAWS} bootstrap draws of {unit}."


def _name_sampling_unit(assessment: Assessment) -> str:
    """Return what the intervals take to be independent."""
    subjects = assessment.headline.subjects
    groups = assessment.headline.predictions["group"].nunique()
    if groups < subjects:
        return f"{groups} independent groups of subjects"
    return "subjects" if subjects else "recordings"


def _holds_out_sites(assessment: Assessment) -> bool:
    """Return whether what was held out, such as a site, holds several groups."""
    rows = assessment.headline.predictions
    return "outer_group" in rows and rows["outer_group"].nunique() < rows["group"].nunique()


def _describe_permutations(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    if "cv_permutation_p_value" not in record.metrics:
        return
    if assessment.task.classes:
        design = "between subjects that had one class, and within those that had several"
    else:
        design = "the subjects' means between subjects, and departures from them within subjects"
    permutations = count_noun(record.options["permutations"], "permutation")
    yield f"We also refitted every fold on {permutations} of the labels: {design}."
    if _holds_out_sites(assessment):
        yield f"Labels were permuted only within each value of {record.options['group']}."
    yield "Folds were stratified anew for each permutation; with a corpus's own folds, labels stayed in their fold."


def _describe_further_analyses(subgroup_columns: Sequence[str], effects: pd.DataFrame) -> Iterator[str]:
    if subgroup_columns:
        columns = join_with_and(subgroup_columns)
        yield f"Scores by {columns} come from the same predictions, and are not corrected for their number."

    tested = effects.dropna(subset="effect") if len(effects) else effects
    if len(tested):
        designs = [f"{row.measure}, {row.design}" for row in tested.drop_duplicates("measure").itertuples()]
        yield (
            f"Single features were related to the label ({join_with_and(designs)}), with p-values adjusted over "
            f"{count_noun(len(tested), 'comparison')} by Holm's method (Holm, 1979)."
        )


def _describe_confounds(record: RunRecord, assessment: Assessment) -> Iterator[str]:
    if assessment.shortcuts:
        names = join_with_and(sorted(shortcut.name for shortcut in assessment.shortcuts))
        yield f"To check for confounds, a ridge model predicted the held-out labels from each of these alone: {names}."
    else:
        yield "No check for confounds was made."

    if assessment.matched:
        shortest, longest = MATCHED_ROOM_SECONDS
        lowest, highest = MATCHED_BAND_HERTZ
        again = "answered again" if record.is_evaluation else "fitted and scored again, without altered copies,"
        yield (
            f"As recording conditions told the label, the clips were {again} under matched conditions. "
            f"Each was equalised, put in a simulated room with a reverberation time of {shortest:g} to {longest:g} s, "
            f"cut to {lowest:,} to {highest:,} Hz, and given noise {MATCHED_NOISE_DB} dB below its loud frames."
        )


def _describe_software(record: RunRecord) -> Iterator[str]:
    used = [f"{name} {version}" for name, version in record.versions.items() if name != "optuna" or record.tuning]
    if used:
        yield f"The software was {join_with_and(used)}."
    else:
        yield "The software was cry-experiments ({versions: the run logged none; see its model's requirements.txt})."


def _describe_result(record: RunRecord, report: Report) -> Iterator[str]:
    assessment = report.assessment
    part = assessment.headline_part
    yield report.sentence
    if part in assessment.held_out and not assessment.has_one_class:
        yield f"{report.headline_title}: {format_p_value(assessment.p_value(part))} against chance."
    p_value = record.metrics.get("cv_subject_permutation_p_value", record.metrics.get("cv_permutation_p_value"))
    if p_value is not None:
        yield f"By permutation of the cross-validated labels, p = {p_value:.3g}."
    screening = assessment.screening.get(part)
    if screening and not assessment.has_one_class:
        sensitivity = f"Sensitivity{assessment.unit_suffix} was {screening.sensitivity}"
        yield f"{sensitivity}, and specificity {screening.specificity}."
    if report.clip_counts:
        yield report.clip_counts.sentence

    shortcuts = [shortcut for shortcut in assessment.shortcuts if not shortcut.is_of_unknown_meaning]
    if shortcuts:
        best = shortcuts[0]
        yield f"The best check for confounds, {best.title}, had {assessment.task.metric_title} {best.scores.score}."
        if not assessment.matched:
            yield f"The model {'clearly beat' if best.margin.low > 0 else 'did not clearly beat'} that."
    yield f"The verdict was '{assessment.verdict.replace('_', ' ')}'."


def _format_size(rows: pd.DataFrame) -> str:
    clips = count_noun(rows[CLIP_COUNT].sum() if CLIP_COUNT in rows else len(rows), "clip")
    subjects = len(set(rows["subject"]) - {""})
    return f"{clips} from {count_noun(subjects, 'subject')}" if subjects else clips


def _escape_for_pandoc(text: str) -> str:
    """Escape Markdown, and the signs that Pandoc takes for mathematics, superscripts and citations."""
    return re.sub(r"[$^~@]", r"\\\g<0>", escape_markdown(text))


REFERENCES = {
    "Agresti & Coull, 1998": 'Agresti, A., & Coull, B. A. (1998). Approximate is better than "exact" for interval '
    "estimation of binomial proportions. *The American Statistician, 52*(2), 119–126.",
    "Akiba et al., 2019": "Akiba, T., Sano, S., Yanase, T., Ohta, T., & Koyama, M. (2019). Optuna: A next-generation "
    "hyperparameter optimization framework. *Proceedings of KDD 2019*, 2623–2631.",
    "Arik & Pfister, 2021": "Arik, S. Ö., & Pfister, T. (2021). TabNet: Attentive interpretable tabular learning. "
    "*Proceedings of the AAAI Conference on Artificial Intelligence, 35*(8), 6679–6687.",
    "Baevski et al., 2020": "Baevski, A., Zhou, Y., Mohamed, A., & Auli, M. (2020). wav2vec 2.0: A framework for "
    "self-supervised learning of speech representations. *Advances in Neural Information Processing Systems, 33*, "
    "12449–12460.",
    "Bell & McCaffrey, 2002": "Bell, R. M., & McCaffrey, D. F. (2002). Bias reduction in standard errors for linear "
    "regression with multi-stage samples. *Survey Methodology, 28*(2), 169–181.",
    "Breiman, 2001": "Breiman, L. (2001). Random forests. *Machine Learning, 45*(1), 5–32.",
    "Chen et al., 2022": "Chen, S., Wang, C., Chen, Z., et al. (2022). WavLM: Large-scale self-supervised pre-training "
    "for full stack speech processing. *IEEE Journal of Selected Topics in Signal Processing, 16*(6), 1505–1518.",
    "DeLong et al., 1988": "DeLong, E. R., DeLong, D. M., & Clarke-Pearson, D. L. (1988). Comparing the areas under "
    "two or more correlated receiver operating characteristic curves: A nonparametric approach. *Biometrics, 44*(3), "
    "837–845.",
    "Dehak et al., 2011": "Dehak, N., Kenny, P., Dehak, R., Dumouchel, P., & Ouellet, P. (2011). Front-end factor "
    "analysis for speaker verification. *IEEE Transactions on Audio, Speech, and Language Processing, 19*(4), 788–798.",
    "Eyben et al., 2010": "Eyben, F., Wöllmer, M., & Schuller, B. (2010). openSMILE: The Munich versatile and fast "
    "open-source audio feature extractor. *Proceedings of ACM Multimedia 2010*, 1459–1462.",
    "Eyben et al., 2016": "Eyben, F., Scherer, K. R., Schuller, B. W., et al. (2016). The Geneva Minimalistic Acoustic "
    "Parameter Set (GeMAPS) for voice research and affective computing. *IEEE Transactions on Affective Computing, "
    "7*(2), 190–202.",
    "Hall, 2000": "Hall, M. A. (2000). Correlation-based feature selection for discrete and numeric class machine "
    "learning. *Proceedings of ICML 2000*, 359–366.",
    "He et al., 2016": "He, K., Zhang, X., Ren, S., & Sun, J. (2016). Deep residual learning for image recognition. "
    "*Proceedings of CVPR 2016*, 770–778.",
    "Ho, 1998": "Ho, T. K. (1998). The random subspace method for constructing decision forests. *IEEE Transactions "
    "on Pattern Analysis and Machine Intelligence, 20*(8), 832–844.",
    "Holm, 1979": "Holm, S. (1979). A simple sequentially rejective multiple test procedure. *Scandinavian Journal of "
    "Statistics, 6*(2), 65–70.",
    "Hothorn et al., 2008": "Hothorn, T., Bretz, F., & Westfall, P. (2008). Simultaneous inference in general "
    "parametric models. *Biometrical Journal, 50*(3), 346–363.",
    "Hsu et al., 2021": "Hsu, W.-N., Bolte, B., Tsai, Y.-H. H., Lakhotia, K., Salakhutdinov, R., & Mohamed, A. (2021). "
    "HuBERT: Self-supervised speech representation learning by masked prediction of hidden units. *IEEE/ACM "
    "Transactions on Audio, Speech, and Language Processing, 29*, 3451–3460.",
    "Jadoul et al., 2018": "Jadoul, Y., Thompson, B., & de Boer, B. (2018). Introducing Parselmouth: A Python "
    "interface to Praat. *Journal of Phonetics, 71*, 1–15.",
    "Møller, 1993": "Møller, M. F. (1993). A scaled conjugate gradient algorithm for fast supervised learning. "
    "*Neural Networks, 6*(4), 525–533.",
    "Obuchowski, 1997": "Obuchowski, N. A. (1997). Nonparametric analysis of clustered ROC curve data. *Biometrics, "
    "53*(2), 567–578.",
    "Perronnin et al., 2010": "Perronnin, F., Sánchez, J., & Mensink, T. (2010). Improving the Fisher kernel for "
    "large-scale image classification. *Proceedings of ECCV 2010*, 143–156.",
    "Radford et al., 2023": "Radford, A., Kim, J. W., Xu, T., Brockman, G., McLeavey, C., & Sutskever, I. (2023). "
    "Robust speech recognition via large-scale weak supervision. *Proceedings of ICML 2023*, 28492–28518.",
    "Reynolds et al., 2000": "Reynolds, D. A., Quatieri, T. F., & Dunn, R. B. (2000). Speaker verification using "
    "adapted Gaussian mixture models. *Digital Signal Processing, 10*(1–3), 19–41.",
    "Schuller et al., 2013": "Schuller, B., Steidl, S., Batliner, A., et al. (2013). The INTERSPEECH 2013 "
    "Computational Paralinguistics Challenge: Social signals, conflict, emotion, autism. *Proceedings of Interspeech "
    "2013*, 148–152.",
    "Schuller et al., 2016": "Schuller, B., Steidl, S., Batliner, A., et al. (2016). The INTERSPEECH 2016 "
    "Computational Paralinguistics Challenge: Deception, sincerity & native language. *Proceedings of Interspeech "
    "2016*, 2001–2005.",
    "Tsamardinos et al., 2018": "Tsamardinos, I., Greasidou, E., & Borboudakis, G. (2018). Bootstrapping the "
    "out-of-sample predictions for efficient and accurate cross-validation. *Machine Learning, 107*(12), 1895–1922.",
    "Van Calster et al., 2019": "Van Calster, B., McLernon, D. J., van Smeden, M., Wynants, L., & Steyerberg, E. W. "
    "(2019). Calibration: The Achilles heel of predictive analytics. *BMC Medicine, 17*, 230.",
    "Vickers & Elkin, 2006": "Vickers, A. J., & Elkin, E. B. (2006). Decision curve analysis: A novel method for "
    "evaluating prediction models. *Medical Decision Making, 26*(6), 565–574.",
}
"""Each work's full reference, by the words that cite it in the text."""
