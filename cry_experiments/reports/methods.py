"""A paper's methods paragraph, from what a run logged, as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from cry_experiments.common.text import count_noun, escape_markdown, sorted_names
from cry_experiments.data.augmentation import ALL, MAX_AUGMENTED_CLIPS, NONE
from cry_experiments.data.feature_spec import TABLE
from cry_experiments.data.named import pain
from cry_experiments.evaluation.intervals import CV_VARIANCE_INFLATION
from cry_experiments.evaluation.screening import ROC_DRAWS
from cry_experiments.pipeline.ensemble import ENSEMBLE
from cry_experiments.reports.description import PART_TITLES, format_p_value
from cry_experiments.reports.references import REFERENCES
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunRecord
from feature_store.audio import SAMPLE_RATE
from feature_store.augmentation import CONDITIONS, KINDS, MATCHED_BAND_HERTZ, MATCHED_NOISE_DB, MATCHED_ROOM_SECONDS
from feature_store.extractors.logmel import LogMel
from feature_store.level import NOISE_FLOOR_DBFS, TARGET_DBFS
from feature_store.trimming import MAX_PAUSE_SECONDS

_CREDITS = {
    "pain": pain.CREDIT,
    "donateacry": "github.com/gveres/donateacry-corpus, labelled by the parents who uploaded the clips; ODbL 1.0",
}
_OPENSMILE = "from openSMILE (Eyben et al., 2010)"
_FEATURES = {
    "compare13": f"the 6,373 of ComParE 2013 (Schuller et al., 2013) {_OPENSMILE}",
    "compare16": f"the 6,373 of ComParE 2016 (Schuller et al., 2016) {_OPENSMILE}",
    "egemaps": f"the 88 of eGeMAPS, version 2 (Eyben et al., 2016) {_OPENSMILE}",
    "prosody": "prosodic measures from Praat through Parselmouth (Jadoul et al., 2018), with a pitch range for infants",
    "whisper": "the mean and standard deviation of each layer of Whisper's encoder (Radford et al., 2023)",
    "wav2vec2": "the mean and standard deviation of each layer of a wav2vec 2.0 model (Baevski et al., 2020)",
    "hubert": "the mean and standard deviation of each layer of a HuBERT model (Hsu et al., 2021)",
    "wavlm": "the mean and standard deviation of each layer of a WavLM model (Chen et al., 2022)",
    "mfcc": "13 mel-frequency cepstral coefficients with their first and second deltas",
    "logmel": "a log-mel spectrogram of 128 bands",
}
_FRAMES, _TAKING_FRAMES = ("mfcc", "logmel"), ("cnn", "fisher_vector", "gmm_ubm", "ivector")
_SETTING_THEIR_RATE = ("wav2vec2", "hubert", "wavlm")
_MODELS = {
    "boosting": "an ensemble of gradient-boosted trees",
    "cnn": "a residual network (He et al., 2016)",
    "fisher_vector": "a kernel ridge regression on Fisher vectors (Perronnin et al., 2010)",
    "gmm_ubm": "a Gaussian mixture with a universal background model (Reynolds et al., 2000)",
    "ivector": "a linear support vector machine on i-vectors (Dehak et al., 2011)",
    "kernel_ridge": "a ridge regression with a Gaussian kernel, its penalty set by an inner cross-validation",
    "knn": "a nearest-neighbour model",
    "linear_svc": "a linear support vector machine",
    "logistic": "a logistic regression",
    "majority": "a baseline that ignores the features",
    "mlp": "a multilayer perceptron",
    "naive_bayes": "a Gaussian naive Bayes classifier",
    "patternnet": "a network of tanh layers, trained by scaled conjugate gradient (Møller, 1993)",
    "random_forest": "a random forest (Breiman, 2001)",
    "random_subspace": "a random-subspace ensemble of trees (Ho, 1998)",
    "rbf_svc": "a support vector machine with a Gaussian kernel",
    "tabnet": "TabNet (Arik & Pfister, 2021)",
    "tree": "a decision tree",
}
_SELECTORS = {
    "anova": "their one-way ANOVA F",
    "cfs": "correlation-based subset selection (Hall, 2000)",
    "correlation": "their Pearson correlation with the class",
    "infogain": "information gain",
    "ps": "the PS filter of Loseva and Lipinsky ({cite their paper})",
    "ps_mcgp": "the PS filter and the multi-objective genetic programming of Loseva and Lipinsky ({cite their paper})",
}
_TOLD_IN_WORDS = ("select", "scale", "clip", "class_weight")


def methods(record: RunRecord, report: Report, subgroups: Sequence[str]) -> str:
    """Gives the methods, the result and the works that they cite. Words in braces are for the author to replace."""
    steps = (
        _data(record, report),
        _features(record),
        _model(record, report),
        _protocol(record, report),
        _statistics(record, report, subgroups),
    )
    paragraph = " ".join(
        sentence for step in (*steps, _confounds(record, report), _software(record)) for sentence in step
    )
    cited = "".join(f"- {REFERENCES[key]}\n" for key in sorted(REFERENCES) if f"({key})" in paragraph)
    return (
        f"# Methods\n\n{_plain(paragraph)}\n\n# Result\n\n{_plain(' '.join(_result(record, report)))}\n\n"
        + f"# References\n\n{cited}\n" * bool(cited)
        + f"Made from run {record.id}. Replace any words in braces.\n"
    )


def _data(record: RunRecord, report: Report) -> Iterator[str]:
    assessment, options = report.assessment, record.options
    rows = assessment.predictions[assessment.predictions["part"] != "cv"]  # the final fit answers each clip once
    credit = _CREDITS.get(options["data"], "{its source, licence and ethics approval}")
    if record.tags.synthetic:
        credit = "generated sounds, which say nothing of real cries"
    yield f"We used {_size(rows)} of the corpus {record.tags.corpus_name} ({credit})."
    if assessment.task.classes:
        sizes = (f"{name} ({_size(rows[rows['label'] == name])})" for name in sorted_names(rows["label"]))
        yield f"The classes were {_listed(sizes)}."
        if not record.is_evaluation and (unscored := sorted(set(assessment.task.classes) - set(rows["label"]))):
            yield f"Clips of {_listed(unscored)}, not counted here, were trained on but could not be scored."
    else:
        lowest, median, highest = rows["label"].quantile([0, 0.5, 1])
        yield f"The target, {options['label']}, ranged from {lowest:g} to {highest:g} (median {median:g})."
    if record.left_out:
        yield f"We left out {count_noun(record.left_out, 'further clip')} ({{the reasons in the run's skipped.csv}})."
    if window := options.get("window"):
        yield f"Clips were windows of {float(window):g} s, one every {float(options.get('hop', window)):g} s."
    elif options.get("segment") == "cries":
        detector = f" ({options['detector']})" if "detector" in options else ""
        yield f"Clips were the cries that the software's detector{detector} found in the recordings."
    elif options.get("segment") == "given":
        yield "Clips were the segments that the corpus marks" + (
            f" in the tier {options['tier']}." if "tier" in options else "."
        )


def _features(record: RunRecord) -> Iterator[str]:
    if record.is_evaluation:
        return
    options = record.options
    if options["features"] == TABLE:
        yield "The features were the columns of a table ({how they were measured})."
        return
    spellings = re.split(r",| \+ ", options["features"])
    yield _decoding([re.split("[:@]", spelling)[0] for spelling in spellings])
    if options.get("hear") == "cries":
        yield from _trimming(spellings)
    if options.get("level") == "normalise":
        yield f"Each clip was scaled so that its loud frames were at {TARGET_DBFS} dBFS, or lower if a peak would clip."
        yield f"White noise at {NOISE_FLOOR_DBFS} dBFS was then added, the same to each, to mask rounding noise."
    elif "level" in options or options["model"] != ENSEMBLE:
        yield "Clips kept the level at which they were recorded."
    described = []
    for spelling in spellings:
        name = re.split("[:@]", spelling)[0]
        summed = ", as their means and deviations" * (
            name in _FRAMES and options["model"] not in (*_TAKING_FRAMES, ENSEMBLE)
        )
        own = _FEATURES.get(name, "those of our own function")
        described.append(own + f" ({spelling})" * (spelling not in _FEATURES) + summed)
    yield f"The features were {_listed(described)}."
    if options["model"] == ENSEMBLE and options.get("augment") != NONE and not {"augment", "copies"} <= set(options):
        yield "The members differed in the altered copies that they trained on. {See the reports of their runs.}"
    elif (augment := options.get("augment", NONE)) != NONE:
        copies = count_noun(options["copies"], "copy")
        own = ", and with recordings of our own ({what they hold})" * ("noise" in options)
        yield (
            f"Training clips were joined by up to {copies} each (fewer if that would exceed {MAX_AUGMENTED_CLIPS:,} in all), "
            f"altered at random ({_listed(KINDS if augment == ALL else augment.split(','))}) "
            f"with generated sounds{own}."
        )
        yield "No copy of a held-out clip was trained on."


def _trimming(feature_sets: Sequence[str]) -> Iterator[str]:
    yield (
        f"Each stretch of quiet, told by its level, was cut to {MAX_PAUSE_SECONDS:g} s, "
        "and that at each end of a clip was set to half as much."
    )
    if "prosody" in feature_sets:
        yield "For the prosodic measures, only the ends were cut."
    if any(name.startswith("compare1") for name in feature_sets):
        yield "For ComParE, each clip's smoothed long-term spectrum was then equalised."


def _decoding(feature_sets: Sequence[str]) -> str:
    rates = {name: LogMel.sample_rate if name == LogMel.name else SAMPLE_RATE for name in feature_sets}
    if len(set(rates.values())) == 1:
        resampled = f"{rates[feature_sets[0]]:,} Hz"
    else:
        resampled = _listed(f"{rate:,} Hz for {name}" for name, rate in rates.items())
    if any(name in _SETTING_THEIR_RATE or name not in _FEATURES for name in feature_sets):
        resampled += " ({or the rate that the encoder or extractor sets, if it sets another})"
    return (
        "Audio was mixed to mono, as the mean of its channels or the loudest one where they cancelled each other, "
        f"and resampled to {resampled}."
    )


def _model(record: RunRecord, report: Report) -> Iterator[str]:
    options = record.options
    name = record.tags.model
    model = _MODELS.get(name, f"the estimator {name}")
    if name == "linear_svc" and not report.assessment.task.classes:
        model = "a ridge regression with the penalty 0.5 / C"
    if record.is_evaluation:
        yield f"A stored model ({options['model_uri']}), {model}, was applied unchanged."
        yield "It prepared its input, and took its features, as in its training."
        yield "{How it was trained: see the report of its training run.}"
        return
    settings = dict(options["settings"])
    if name == ENSEMBLE:
        members = (
            f"{_MODELS.get(own, own)} ({own}, run {run})"
            for own, run in zip(settings["models"], settings["members"], strict=True)
        )
        yield f"The model was the plain mean of {_listed(members)} ({{their methods: see each run's report}})."
        yield "Each member took only the features of its own run."
        if report.assessment.task.classes:
            yield "In each fold, a member's probabilities were first scaled by a temperature fitted on the other folds."
        return
    for key, value in settings.items():
        if value == "auto" and key != "C":  # its rule is given below
            settings[key] = record.params.get(f"resolved/{key}", value)
    if name == "linear_svc" and settings["C"] == "auto":
        settings["C"] = "1.25 over the number of features"
    if name == "random_forest" and settings["min_samples_leaf"] == "auto":
        settings["min_samples_leaf"] = 5 if report.assessment.task.classes else 3
    if name == "logistic" and settings["C"] == "auto":
        settings["C"] = "10 over the number of features"
    if (scale := settings.get("scale")) is not None:
        clipped = f", clipped at {settings['clip']:g} standard deviations" if settings["clip"] else ""
        divided = ", and divided by the square root of their number" * (scale == "unit")
        scaled = "were not scaled" if scale == "none" else f"were standardised{clipped}{divided}"
        yield f"Features {scaled}; any missing value became the mean."
    if (select := settings.get("select", "none")) != "none":
        kept = count_noun(int(record.metrics["features_kept"]), "feature")
        on = "" if report.assessment.task.classes else ", with the target's quartiles as classes"
        yield f"They were selected by {_SELECTORS.get(select, select)}{on}; the final fit kept {kept}."
    if scale is not None and "from_model" not in options:
        yield "All preprocessing was learnt from the training clips of each fit alone."
    unused = ("keep", "mcgp_") if select == "none" else () if select == "ps_mcgp" else ("mcgp_",)
    shown = ", ".join(
        f"{key} = {f'{value:.4g}' if isinstance(value, float) else value}"
        for key, value in settings.items()
        if key not in _TOLD_IN_WORDS and not key.startswith(unused)
    )
    balanced = settings.get("class_weight") == "balanced" and bool(report.assessment.task.classes)
    weights = ", with class weights inverse to the classes' frequencies" * balanced
    yield f"The model was {model}{f' ({shown})' if shown else ''}{weights}, and the random seed was {options['seed']}."
    if "from_model" in options:
        yield f"It was trained further from the stored model {options['from_model']}, whose preprocessing was kept."


def _protocol(record: RunRecord, report: Report) -> Iterator[str]:
    assessment, options = report.assessment, record.options
    if record.is_evaluation:
        yield "Clips whose audio or subject it was known to have been trained on were not scored."
    if cv := assessment.parts.get("cv"):
        folds, unit = cv.predictions["fold"].nunique(), options.get("group", "subject")
        if folds == 1:
            design = f"on one held-out fold of {_size(cv.predictions)}"
        elif options["folds"] == "loo" and assessment.split == "subject":
            design = f"by leave-one-{unit}-out cross-validation ({folds} folds), pooling the held-out predictions"
        else:
            design = f"by {folds}-fold cross-validation, pooling the held-out predictions"
        apart = f"; no {unit} was on both sides of a split" * (assessment.split == "subject" and not assessment.doubt)
        yield f"It was scored {design}{apart}."
    if assessment.verdict in ("leaky", "unverified"):
        yield f"The scores are {assessment.meaning}."
    if (test := assessment.parts.get("test")) and not record.is_evaluation:
        yield f"A test part of {_size(test.predictions)} was set aside, and scored by a fit on all other clips."
    if tuning := record.tuning:
        tuned = f" of {_listed(tuning.settings)}" if tuning.settings else ""
        yield f"The settings were the best of {count_noun(tuning.trials, 'trial')}{tuned} in Optuna (Akiba et al., 2019)."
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
    yield from _threshold(record, report)
    if stress := assessment.stress:
        conditions = "; ".join(CONDITIONS[own.condition].replace("your", "our") for own in stress)
        yield f"Held-out clips were altered and scored again, with each of these: {conditions}."


def _threshold(record: RunRecord, report: Report) -> Iterator[str]:
    assessment, options = report.assessment, record.options
    if not (screening := assessment.screening.get(assessment.headline_part)):
        return
    yield f"The positive class was {screening.positive}."
    if aim := next((name for name in ("sensitivity", "specificity") if name in options), None):
        inner = "an inner cross-validation of the training clips"
        yield (
            f"In each fold, the threshold for a {aim} of {options[aim]:g} was set by "
            f"{'the predictions in the other folds' if options['model'] == ENSEMBLE else inner}; "
            "the final model's was set on the out-of-fold predictions."
        )
    else:
        yield f"The answer was {'that of the stored model' if record.is_evaluation else 'the likeliest class'}."
    source = "an assumed prevalence" if screening.given_prevalence else "the prevalence in these clips"
    yield f"Predictive values follow by Bayes' rule from {source}, {screening.prevalence:.3g}."


def _statistics(record: RunRecord, report: Report, subgroups: Sequence[str]) -> Iterator[str]:
    assessment = report.assessment
    rows = assessment.headline.predictions
    subjects, groups = assessment.headline.subjects, rows["group"].nunique()
    by_site = "outer_group" in rows and rows["outer_group"].nunique() < groups
    unit = f"{groups} independent groups of subjects" if groups < subjects else "subjects" if subjects else "recordings"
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
    if by_site:
        yield (
            f"Any further variance between values of {record.options.get('group', 'the held-out column')} was added, "
            "with Satterthwaite's degrees of freedom."
        )
        if assessment.task.classes:
            yield "For the UAR it was at least that of guessing one answer for each of those values."
    if "cv" in assessment.parts:
        fewer = ", or by less where the errors came to under one subject" if assessment.task.classes else ""
        yield f"As folds share training data, cross-validated variances were multiplied by {CV_VARIANCE_INFLATION}{fewer}."
    yield "The p-value against chance is that of the same test: twice the upper tail."
    if assessment.screening:
        yield f"The ROC curve's pointwise band takes its variance from {ROC_DRAWS} bootstrap draws of {unit}."
    if "cv_permutation_p_value" in record.metrics:
        design = (
            "between subjects that had one class, and within those that had several"
            if assessment.task.classes
            else "the subjects' means between subjects, and departures from them within subjects"
        )
        yield (
            f"We also refitted every fold on {count_noun(record.options['permutations'], 'permutation')} of the labels: "
            f"{design}."
        )
        if by_site:
            yield f"Labels were permuted only within each value of {record.options['group']}."
        yield "Folds were stratified anew for each permutation; with a corpus's own folds, labels stayed in their fold."
    if subgroups:
        yield f"Scores by {_listed(subgroups)} come from the same predictions, and are not corrected for their number."
    if len(effects := report.effects) and len(tested := effects.dropna(subset="effect")):
        designs = _listed(f"{row.measure}, {row.design}" for row in tested.drop_duplicates("measure").itertuples())
        yield (
            f"Single features were related to the label ({designs}), with p-values adjusted over "
            f"{count_noun(len(tested), 'comparison')} by Holm's method (Holm, 1979)."
        )


def _confounds(record: RunRecord, report: Report) -> Iterator[str]:
    if shortcuts := report.assessment.shortcuts:
        names = _listed(sorted(own.name for own in shortcuts))
        yield f"To check for confounds, a ridge model predicted the held-out labels from each of these alone: {names}."
    else:
        yield "No check for confounds was made."
    if report.assessment.matched:
        (shortest, longest), (lowest, highest) = MATCHED_ROOM_SECONDS, MATCHED_BAND_HERTZ
        again = "answered again" if record.is_evaluation else "fitted and scored again, without altered copies,"
        yield (
            f"As recording conditions told the label, the clips were {again} under matched conditions. "
            f"Each was equalised, put in a simulated room with a reverberation time of {shortest:g} to {longest:g} s, "
            f"cut to {lowest:,} to {highest:,} Hz, and given noise {MATCHED_NOISE_DB} dB below its loud frames."
        )


def _software(record: RunRecord) -> Iterator[str]:
    used = [f"{name} {own}" for name, own in record.versions.items() if name != "optuna" or record.tuning]
    if used:
        yield f"The software was {_listed(used)}."
    else:
        yield "The software was cry-experiments ({versions: the run logged none; see its model's requirements.txt})."


def _result(record: RunRecord, report: Report) -> Iterator[str]:
    assessment = report.assessment
    part, metric = assessment.headline_part, assessment.task.metric_title
    yield report.sentence
    yield f"{PART_TITLES[part]}: {format_p_value(assessment.p_value(part))} against chance."
    if (permuted := record.metrics.get("cv_permutation_p_value")) is not None:
        yield f"By permutation of the cross-validated labels, p = {permuted:.3g}."
    if screening := assessment.screening.get(part):
        yield f"Sensitivity was {screening.sensitivity}, and specificity {screening.specificity}."
    for best in [shortcut for shortcut in assessment.shortcuts if not shortcut.is_of_unknown_meaning][:1]:
        yield f"The best check for confounds, {best.title}, had {metric} {best.scores.score}."
        if not assessment.matched:
            yield f"The model {'clearly beat' if best.margin.low > 0 else 'did not clearly beat'} that."
    yield f"The verdict was '{assessment.verdict.replace('_', ' ')}'."


def _plain(text: str) -> str:
    """Pandoc, which papers go through, takes these signs for mathematics, superscripts and citations too."""
    return re.sub(r"[$^~@]", r"\\\g<0>", escape_markdown(text))


def _size(rows: pd.DataFrame) -> str:
    subjects = len(set(rows["subject"]) - {""})
    return count_noun(len(rows), "clip") + f" from {count_noun(subjects, 'subject')}" * bool(subjects)


def _listed(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last
