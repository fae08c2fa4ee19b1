"""Stemline as a user runs it: in a process of its own."""

import json
import re
import subprocess
import sys
import time
from urllib.request import ProxyHandler, build_opener

COMMAND = [sys.executable, "-m", "stemline"]
PATIENCE_S = 60


def stemline(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=5 * PATIENCE_S, **options)


def json_lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def refusal(result):
    """The one message with which a command failed."""
    assert result.returncode > 0
    assert "Traceback" not in result.stderr
    (message,) = [line for line in result.stderr.splitlines() if line.startswith("ERROR")]
    return message


def eventually(attempt):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := attempt()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_S) as response:
        return response.read().decode()


class Daemon:
    def __init__(self, log_path, *arguments):
        self.log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen([*COMMAND, "run", *map(str, arguments)], stderr=log)

    def wait_until_bound(self):
        bound = eventually(lambda: re.search(r"picks on (\S+), metrics on (\S+)", self.log_path.read_text()))
        self.address, self.metrics_url = bound.groups()
