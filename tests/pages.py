"""The page of `cry app`, as a process and as its responses."""

import json
import subprocess
from contextlib import contextmanager
from email import message_from_bytes

from tests.support import CRY, free_port

OCTETS = {"Content-Type": "application/octet-stream"}


def parts_of(response):
    form = message_from_bytes(f"Content-Type: {response.headers['content-type']}\r\n\r\n".encode() + response.content)
    parts = {part.get_filename(): part.get_payload(decode=True) for part in form.get_payload()}
    return parts | {"facts": json.loads(parts["facts"])}


@contextmanager
def running_app(*arguments, program=CRY, **options):
    """Yields the address once it is printed."""
    command = [*program, "app", *map(str, arguments), f"--port={free_port()}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", **options) as server:
        try:
            said = []
            while not (line := server.stderr.readline()).startswith("http"):
                said.append(line)
                assert line, "".join(said)
            yield line.strip()
        finally:
            server.terminate()
        assert (server.communicate(timeout=30)[1], server.returncode) == ("", 0)
