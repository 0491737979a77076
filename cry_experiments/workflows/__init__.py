"""What each command does, in a file of the command's name. A workflow returns a `Result`, and leaves it unprinted.

Three small commands are with their relatives: `extract` in `store`, `baselines` in `train`, and `export` in
`stored_models`. The other files are shared by several commands, or hold a large part of one:

- `result`: the base class of what a workflow returns.
- `experiment`: a model, a corpus and its folds, ready for training.
- `resources`: the workers, detector, features and output folder that the options ask for.
- `stored_models`: opening a model by its URI or from a folder.
- `resuming`: what makes two experiments the same, and the checkpoints that go by it.
- `candidates`: the search of `cry auto`.
- `fit_detector`: `cry segment --fit`.
"""
