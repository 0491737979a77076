"""What each command does, in a file of the command's name. A workflow returns a `Result`, and leaves it unprinted.

Three small commands are with their relatives: `extract` in `store`, `baselines` in `train`, and `export` in
`stored_models`. The other files are shared by several commands, or hold a large part of one:

- `result`: the base class of what a workflow returns.
- `experiment`: a model, a corpus and its folds, ready for training.
- `resources`: the workers, detector, features and names of output files.
- `stored_models`: opening a model by its URI or from a folder.
- `run_ids`: a run's id in place of a model, a detector or a config file.
- `resuming`: what makes two experiments the same, and the checkpoints that go by it.
- `candidates`: the search of `cry auto`.
- `fit_detector`: `cry segment --fit`.
"""
