"""Audio in, arrays out. Knows nothing of labels, models or MLflow."""
