"""The daemon, over real sockets."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import zmq

from tests.support.processes import COMMAND, PATIENCE_S, Daemon, eventually, fetch, json_lines, refusal, stemline

ROOT = Path(__file__).parent.parent


@pytest.fixture
def start(tmp_path):
    started = []

    def start(settings=""):
        (tmp_path / "line.toml").write_text(settings)
        started.append(Daemon(tmp_path / "log", "--config", tmp_path / "line.toml"))
        started[-1].wait_until_bound()
        return started[-1]

    yield start
    for daemon in started:
        daemon.process.kill()
        daemon.process.wait()


@pytest.fixture
def subscribe():
    with zmq.Context() as context:
        sockets = []

        def subscribe(address):
            sockets.append(context.socket(zmq.SUB))
            sockets[-1].rcvtimeo, sockets[-1].linger = PATIENCE_S * 1000, 0
            sockets[-1].subscribe(b"")
            sockets[-1].connect(address)
            return sockets[-1]

        yield subscribe
        for opened in sockets:
            opened.close()


def receive_until(subscriber, done):
    received = {"pick": [], "status": []}
    while True:
        topic, body = subscriber.recv_multipart()
        received[topic.decode()].append(message := json.loads(body))
        if done(message):
            return received


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("page", ["wire-format", "client"])
def test_the_manuals_subscribers_receive_picks(start, page):
    code = re.search(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)[1]
    command = [sys.executable, "-u", "-c", code.replace("tcp://127.0.0.1:5555", start().address)]
    with subprocess.Popen(["timeout", str(PATIENCE_S), *command], stdout=subprocess.PIPE, text=True) as subscriber:
        first = next(line for line in subscriber.stdout if line.startswith("grip"))
        subscriber.terminate()
    assert re.fullmatch(r"grip (at \d+ mm along, \d+ mm across|[\d.]+ [\d.]+ at count \d+)\n", first)


def test_run_publishes_what_replay_prints_with_the_documented_fields(start, subscribe, short_belt, monkeypatch):
    monkeypatch.setenv("STEMLINE_PUBLISH__ADDRESS", address := f"tcp://127.0.0.1:{free_port()}")
    subscriber = subscribe(address)
    daemon = start(f'[source]\nkind = "files"\npath = "{short_belt.folder}"')
    picks, statuses = receive_until(subscriber, lambda message: message.get("state") == "stopped").values()
    assert daemon.process.wait(PATIENCE_S) == 0
    replayed = json_lines(stemline("replay", short_belt.folder))
    fields = ("seq", "along_mm", "across_mm", "heading_deg", "score")
    assert [[pick[key] for key in fields] for pick in picks] == [[pick[key] for key in fields] for pick in replayed]
    assert [pick["seq"] for pick in picks] == list(range(1, len(picks) + 1))
    assert [status["seq"] for status in statuses] == list(range(statuses[0]["seq"], statuses[-1]["seq"] + 1))
    for status in statuses:
        assert all(pick["along_mm"] >= status["inspected_mm"] for pick in picks[status["last_pick_seq"] :])
    assert statuses[-1] | {"last_pick_seq": len(picks), "inspected_mm": 3000, "calibrated": False} == statuses[-1]
    manual = (ROOT / "docs/wire-format.md").read_text()
    assert [key for key in {**picks[0], **statuses[0]} if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_work_in_hand_and_exits_zero(start, subscribe, number):
    daemon = start()
    subscriber = subscribe(daemon.address)
    receive_until(subscriber, lambda message: "along_mm" in message)
    daemon.process.send_signal(number)
    last = receive_until(subscriber, lambda message: message.get("state") == "stopped")["status"][-1]
    assert daemon.process.wait(PATIENCE_S) == 0
    assert last["inspected_mm"] == pytest.approx(last["scanned_mm"] - 120, abs=1.5)


def test_a_bad_block_is_a_fault_that_the_robot_hears_of(start, subscribe, short_belt, tmp_path):
    folder = shutil.copytree(short_belt.folder, tmp_path / "blocks")
    (folder / "block12.bmp").write_bytes(b"BM")
    daemon = start('[source]\nkind = "files"\npath = "blocks"')
    last = receive_until(subscribe(daemon.address), lambda message: message.get("state") == "fault")["status"][-1]
    assert "block12.bmp" in last["detail"]
    assert last["scanned_mm"] == 12 * 256 * 0.75
    assert daemon.process.wait(PATIENCE_S) == 1


def test_only_allowed_addresses_are_served(start, subscribe):
    target = start('[publish]\nallow = ["127.0.0.2"]').address.removeprefix("tcp://")
    stranger, robot = (subscribe(f"tcp://{own}:0;{target}") for own in ("127.0.0.3", "127.0.0.2"))
    receive_until(robot, lambda message: "along_mm" in message)
    assert not stranger.poll(0)


@pytest.mark.parametrize(("section", "scheme"), [("publish", "tcp://"), ("metrics", "")])
def test_a_port_in_use_is_named(monkeypatch, section, scheme):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"{scheme}127.0.0.1:{taken.getsockname()[1]}"
        monkeypatch.setenv(f"STEMLINE_{section.upper()}__ADDRESS", address)
        assert f"{section}.address {address}: Address already in use" in refusal(stemline("run"))


def test_listen_prints_picks_and_changes_of_state(start):
    command = ["timeout", str(PATIENCE_S), *COMMAND, "listen", start().address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as listener:
        heard = [json.loads(listener.stdout.readline()) for _ in range(5)]
        listener.terminate()
    assert {message["topic"] for message in heard} == {"status", "pick"}


def test_the_example_grips_a_pick_where_it_was_told_to(start):
    command = ["timeout", str(PATIENCE_S), sys.executable, ROOT / "examples/follow_pick.py", start().address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as robot:
        first = next(line for line in robot.stdout if line.startswith("grip"))
        robot.terminate()
    assert 1500 <= int(re.search(r"at (\d+) mm downstream", first)[1]) < 3000


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_a_real_prometheus_scrapes_every_documented_metric(start, tmp_path):
    daemon, server = start(), f"127.0.0.1:{free_port()}"
    scrape = (ROOT / "configs/prometheus.yml").read_text().replace("5s", "200ms")
    (tmp_path / "prometheus.yml").write_text(scrape.replace("127.0.0.1:9464", daemon.metrics_url.split("/")[2]))
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={server}",
    ]

    def has_data(query):
        try:
            return json.loads(fetch(f"http://{server}/api/v1/query?query={query}"))["data"]["result"]
        except OSError:
            return False

    names = re.findall(r"`(stemline_\w+)`", (ROOT / "docs/operating.md").read_text())
    assert len(names) >= 8
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            for counter in ("picks_total", "tiles_total", "lines_total", "latency_seconds_count"):
                eventually(lambda counter=counter: has_data(f"stemline_{counter}>0"))
            assert [name for name in names if not has_data(name) and not has_data(f"{name}_count")] == []
        finally:
            prometheus.kill()
    subprocess.run(["promtool", "check", "metrics"], input=fetch(daemon.metrics_url), text=True, check=True)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_unit_is_valid(tmp_path):
    unit = (ROOT / "systemd/stemline.service").read_text().replace("/opt/stemline/bin/stemline", sys.executable)
    (tmp_path / "stemline.service").write_text(unit)
    subprocess.run(["systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "stemline.service"], check=True)
