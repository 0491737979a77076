"""Fitting predictors, and scoring them fold by fold."""
