"""Fitting predictors and scoring them fold by fold, with the checks that a score must pass."""
