"""The corpora that `--data` knows by name."""
