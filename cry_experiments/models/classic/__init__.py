"""Classic classifiers, on one row of features for each clip."""
