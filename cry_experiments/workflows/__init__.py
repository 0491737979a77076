"""What each command does, in a file of the command's name. A workflow returns a `Result`, and leaves it unprinted.

The other files are shared by several commands, or hold a large part of one:

- `result`: the base class of what a workflow returns.
- `experiment`: a model, a corpus and its folds, ready for training.
- `resources`: the workers, detector and features that the options ask for.
- `stored_models`: opening a model by its URI or from a folder.
- `folders`: where a command writes its files.
- `resuming`: what makes two experiments the same, and the checkpoints that go by it.
- `studies`: opening an Optuna study and running its trials.
- `candidates`: the search of `cry auto`.
- `fit_detector`: `cry segment --fit`.
"""
