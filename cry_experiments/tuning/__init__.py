"""Optuna's studies and their trials, and the model families that `cry auto` tries."""
