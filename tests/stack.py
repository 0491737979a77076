"""The services of docker-compose.yml as processes on loopback, from the commands and variables in that file."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support import ROOT, free_port, wait_until, with_this_python

_OWNER = {"user": "nobody"} if os.name != "nt" and os.geteuid() == 0 else {}


def compose_config(folder, **variables):
    command = ["docker-compose", "--file", ROOT / "docker-compose.yml", "--env-file", folder / ".env", "config"]
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run([*command, "--format", "json"], env=environment, capture_output=True, text=True)


def write_env(folder):
    subprocess.run([sys.executable, ROOT / "stack" / "write_env.py"], cwd=folder, check=True)
    return dict(line.split("=", 1) for line in (folder / ".env").read_text().splitlines() if line)


class Stack:
    def __init__(self, folder, exits, variables):
        self.folder, self._exits = folder, exits
        self.ports = {port: free_port() for port in ("5432", "5000", "8080", "8000")}
        (folder / ".env").write_text(f"CRY_POSTGRES_PORT={self.ports['5432']}\nCRY_MLFLOW_PORT={self.ports['5000']}\n")
        self.passwords = [value for name, value in write_env(folder).items() if re.search("PASSWORD|SECRET", name)]
        self.services = json.loads(compose_config(folder, **variables).stdout)["services"]

    @property
    def client(self):
        """The variables of client.env, and no others of the stack's."""
        lines = (self.folder / "client.env").read_text().splitlines()
        return dict(line.removeprefix("export ").split("=", 1) for line in lines)

    def _here(self, text):
        """A container's host names, ports and folders become this machine's."""
        text = re.sub(
            r"(?<=//)(mlflow|dashboard|app)(?=:)|(?:(?<=@)|(?<=-h )|^)postgres\b|0\.0\.0\.0", "127.0.0.1", text
        )
        text = re.sub(r"(?<![^:=])(5432|5000|8080|8000)\b", lambda port: str(self.ports[port[0]]), text)
        return text.replace("$$", "$").replace("/app/", f"{ROOT}/").replace("/srv/", f"{self.folder}/")

    def environment(self, service):
        given = {name: self._here(value) for name, value in self.services[service]["environment"].items() if value}
        return {name: value for name, value in with_this_python().items() if name != "MLFLOW_TRACKING_URI"} | given

    def start(self, service, command=None, **options):
        command = command or list(map(self._here, self.services[service]["command"]))
        log = self._exits.enter_context((self.folder / f"{service}.log").open("a"))
        options |= {"env": self.environment(service), "cwd": self.folder, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, start_new_session=True, **options)
        self._exits.callback(_stop, process)
        return process

    def healthy(self, service):
        kind, *words = map(self._here, self.services[service]["healthcheck"]["test"])
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        return subprocess.run(command, env=self.environment(service), capture_output=True).returncode == 0

    def start_postgres(self):
        """As the image's entry point does: initdb, the server, and the scripts that are mounted for it."""
        environment, data = self.environment("postgres"), self.folder / "postgres"
        data.mkdir()
        if _OWNER:
            shutil.chown(data, **_OWNER)
        password = environment["POSTGRES_PASSWORD"]
        initdb = 'printf %s "$POSTGRES_PASSWORD" > pw && initdb -U postgres -A scram-sha-256 --pwfile pw -NE UTF8 db'
        subprocess.run(["sh", "-c", initdb], env=environment, cwd=data, check=True, capture_output=True, **_OWNER)
        self.run_postgres()
        assert not self.healthy("postgres")
        for volume in self.services["postgres"]["volumes"]:
            if volume["target"].startswith("/docker-entrypoint-initdb.d/"):
                psql = ["psql", "-qh", "127.0.0.1", "-U", "postgres", "-v", "ON_ERROR_STOP=1", "-f", volume["source"]]
                subprocess.run(psql, env=environment | {"PGPASSWORD": password}, check=True)

    def run_postgres(self):
        command = ["postgres", "-D", self.folder / "postgres" / "db", "-h", "127.0.0.1", "-k", ""]
        self._postgres = self.start("postgres", command, **_OWNER)
        ready = ["pg_isready", "-qh", "127.0.0.1", "-U", "postgres"]
        wait_until(lambda: subprocess.call(ready, env=self.environment("postgres")) == 0)

    def restart_postgres(self, seconds_away):
        self._postgres.send_signal(signal.SIGINT)
        self._postgres.wait(60)
        time.sleep(seconds_away)
        self.run_postgres()


def _stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
    process.wait(60)


@contextmanager
def running_stack(**variables):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as exits:
        Path(folder).chmod(0o711)  # for PostgreSQL, which doesn't run as root
        stack = Stack(Path(folder), exits, variables)
        stack.start_postgres()
        assert stack.healthy("postgres")
        for service in ("mlflow", "dashboard"):
            assert not stack.healthy(service)
            stack.start(service)
        for service in ("mlflow", "dashboard"):
            wait_until(lambda service=service: stack.healthy(service))
        yield stack
