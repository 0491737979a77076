"""Write .env with new passwords, and client.env with what a client needs of them. Only their owner may read them."""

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
CLIENT_TEMPLATE = """\
export MLFLOW_TRACKING_URI=http://{CRY_HOST}:{CRY_MLFLOW_PORT}
export MLFLOW_TRACKING_USERNAME=admin
export MLFLOW_TRACKING_PASSWORD={MLFLOW_ADMIN_PASSWORD}
export CRY_OPTUNA_STORAGE=postgresql+psycopg://optuna:{OPTUNA_DB_PASSWORD}@{CRY_HOST}:{CRY_POSTGRES_PORT}/optuna
"""
ADDRESSES = {"CRY_BIND": "127.0.0.1", "CRY_HOST": "localhost", "CRY_MLFLOW_PORT": "5000", "CRY_POSTGRES_PORT": "5432"}


def main() -> None:
    os.umask(0o077)
    env = Path(".env")
    lines = env.read_text(encoding="utf-8").splitlines() if env.exists() else []
    existing = parse_assignments(lines)
    # The environment wins over the file, as it does for Compose.
    overrides = {name: os.environ[name] for name in (*SECRETS, *ADDRESSES) if os.environ.get(name)}

    # A password that is there stays: the databases were made with it.
    defaults = {name: secrets.token_hex(24) for name in SECRETS} | ADDRESSES | overrides
    missing = {name: value for name, value in defaults.items() if not existing.get(name)}
    with env.open("a", encoding="utf-8") as file:
        if lines and missing:
            file.write("\n")  # the last line may lack its end
        file.writelines(f"{name}={value}\n" for name, value in missing.items())
    env.chmod(0o600)

    values = existing | missing | overrides
    Path("client.env").write_text(CLIENT_TEMPLATE.format(**values), encoding="utf-8")


def parse_assignments(lines: list[str]) -> dict[str, str]:
    """Return the values of lines such as `export NAME="value" # comment`, by name."""
    values = {}
    for line in lines:
        assignment = line.removeprefix("export ").partition(" #")[0]
        name, _, value = assignment.partition("=")
        values[name.strip()] = value.strip().strip("'\"")
    return values


if __name__ == "__main__":
    main()
