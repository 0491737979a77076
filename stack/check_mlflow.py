"""The health check of the stack's MLflow server, whose address is the argument.

It does what a client does: it logs in, reads the database and writes an artifact. `/health` needs none of that.
"""

import os
import sys

import requests

api = f"{sys.argv[1]}/api/2.0"
options = {"auth": ("admin", os.environ["MLFLOW_AUTH_ADMIN_PASSWORD"]), "timeout": 8}
requests.post(f"{api}/mlflow/experiments/search", json={"max_results": 1}, **options).raise_for_status()
requests.put(f"{api}/mlflow-artifacts/artifacts/health/check.txt", b"healthy", **options).raise_for_status()
