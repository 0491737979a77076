"""Folds that keep each subject on one side."""
