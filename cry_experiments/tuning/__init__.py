"""Optuna studies, and the trials in them."""
