"""Writes .env with new passwords, and client.env with what a client needs of them. Only their owner may read them."""

import os
import secrets
from pathlib import Path

SECRETS = (
    "POSTGRES_PASSWORD",
    "MLFLOW_DB_PASSWORD",
    "OPTUNA_DB_PASSWORD",
    "MLFLOW_ADMIN_PASSWORD",
    "MLFLOW_SECRET_KEY",
    "CRY_APP_PASSWORD",
)
CLIENT = """\
export MLFLOW_TRACKING_URI=http://{CRY_HOST}:{CRY_MLFLOW_PORT}
export MLFLOW_TRACKING_USERNAME=admin
export MLFLOW_TRACKING_PASSWORD={MLFLOW_ADMIN_PASSWORD}
export CRY_OPTUNA_STORAGE=postgresql+psycopg://optuna:{OPTUNA_DB_PASSWORD}@{CRY_HOST}:{CRY_POSTGRES_PORT}/optuna
"""
ADDRESSES = {"CRY_BIND": "127.0.0.1", "CRY_HOST": "localhost", "CRY_MLFLOW_PORT": "5000", "CRY_POSTGRES_PORT": "5432"}

os.umask(0o077)
env = Path(".env")
lines = env.read_text(encoding="utf-8").splitlines() if env.exists() else []
assignments = (line.removeprefix("export ").partition(" #")[0].partition("=") for line in lines)
values = {name.strip(): value.strip().strip("'\"") for name, _, value in assignments}
overrides = {name: value for name in (*SECRETS, *ADDRESSES) if (value := os.environ.get(name))}  # as Compose has it
# A password that is there stays: the databases were made with it.
fresh = {name: secrets.token_hex(24) for name in SECRETS} | ADDRESSES | overrides
missing = {name: value for name, value in fresh.items() if not values.get(name)}
with env.open("a", encoding="utf-8") as file:
    file.write("\n" * bool(lines and missing) + "".join(f"{name}={value}\n" for name, value in missing.items()))
env.chmod(0o600)
Path("client.env").write_text(CLIENT.format(**values | missing | overrides), encoding="utf-8")
