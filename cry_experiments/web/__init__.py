"""The page of `cry app`, its server, and the folder that `cry export` hands over. Nothing here needs MLflow."""
