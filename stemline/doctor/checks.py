"""The checks. Each does what the daemon would do, so that it fails as the daemon would."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from stemline.belt.blocks import Block
from stemline.belt.odometer import Frame
from stemline.belt.picture import PictureCheck
from stemline.calibration.cell import Cell, load_cell
from stemline.daemon.device import Loaded, finds_drawn_stems, load_detector, try_out
from stemline.detect.model import load_model
from stemline.doctor.speed import fastest_belt
from stemline.errors import StemlineError
from stemline.link.keys import Keyring
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.monitor.server import Server
from stemline.monitor.view import View
from stemline.recording.writer import check_folder
from stemline.settings import Settings
from stemline.sources.aravis import SOCKET_LIMIT, CameraLostError, Connection, socket_bytes
from stemline.sources.files import block_paths, read_blocks
from stemline.sources.scan import Form

LISTEN_S = 2
HEADROOM = 1.5
NVIDIA_DRIVER = Path("/proc/driver/nvidia")


@dataclass(frozen=True)
class Verdict:
    grade: Literal["ok", "warn", "FAIL", "skip"]
    said: str
    remedy: str = ""


ok, warn, fail = partial(Verdict, "ok"), partial(Verdict, "warn"), partial(Verdict, "FAIL")


class _MissingError(Exception):
    """A check needs what an earlier one failed to give."""


class Examination:
    def __init__(self, read_settings: Callable[[], Settings]) -> None:
        self._read_settings, self._stack = read_settings, ExitStack()
        self._cell: Cell | None = None
        self._form: Form | None = None
        self._loaded: Loaded | None = None
        self._model_is_good = False

    def verdicts(self) -> Iterator[tuple[str, Verdict]]:
        checks = {  # with the remedy for an error
            "settings": (self._check_settings, "mend the file or the variable; docs/settings.md lists every key"),
            "model": (self._check_model, "name a file from `stemline train` in detector.model, or leave that out"),
            "device": (self._check_device, 'mend the model; for the GPU see docs/gpu.md, or use device = "cpu"'),
            "source": (self._check_source, "mend [source], [camera] or [encoder]; see docs/camera.md"),
            "buffers": (self._check_buffers, "run this on Linux"),
            "calibration": (self._check_calibration, "run `stemline calibrate` again; see docs/calibration.md"),
            "keys": (self._check_keys, "run `stemline keys`, and let the daemon's user read its secret key"),
            "recording": (self._check_recording, "name a folder that the daemon's user can write"),
            "ports": (self._check_ports, "stop the daemon if it is running; else give this line addresses of its own"),
            "speed": (self._check_speed, "mend [robot] or the scale"),
        }
        with self._stack:
            for name, (check, remedy) in checks.items():
                try:
                    verdict = check()
                except _MissingError as missing:
                    verdict = Verdict("skip", f"it needs the {missing}")
                except (StemlineError, OSError) as error:
                    verdict = fail(str(error), remedy)
                yield name, verdict
                if name == "settings" and verdict.grade == "FAIL":
                    return

    def _check_settings(self) -> Verdict:
        self._settings = self._read_settings()
        return ok("they are valid")

    def _check_model(self) -> Verdict:
        model = load_model(self._settings.detector.model)
        self._model_is_good = True
        return ok(f"{model.path}, trained on {model.card.trained_on}")

    def _check_device(self) -> Verdict:
        if not self._model_is_good:
            raise _MissingError("model")
        loaded = self._stack.enter_context(load_detector(self._settings.detector))
        try_out(loaded)
        self._loaded, said = loaded, f"{loaded.device}, {loaded.reason}"
        if not finds_drawn_stems(loaded):
            return warn(f"{said}; it finds no stem on simulated leaves", "try the model with `stemline eval`")
        if loaded.device == "cpu" and self._settings.detector.device == "auto" and NVIDIA_DRIVER.exists():
            return warn(said, "this machine has an NVIDIA driver; docs/gpu.md says how to use it")
        return ok(said)

    def _check_source(self) -> Verdict:
        source, drawn = self._settings.source, self._settings.simulator
        if source.kind == "simulator":
            self._form = Form(drawn.width_px, drawn.block_lines, drawn.mono)
            return ok("the simulated belt")
        if source.path:
            block: Block = next(read_blocks(paths := block_paths(source.path)))
            self._form = Form(block.width_px, block.lines, block.mono)
            return ok(f"{len(paths)} file(s), {block.layout}")
        try:
            with closing(Connection(self._settings)) as connection:
                self._form = connection.form
                return self._listen(connection)
        except CameraLostError as error:
            return fail(str(error), "check its power and cable, and that no daemon has it; try `stemline cameras`")

    @staticmethod
    def _listen(connection: Connection) -> Verdict:
        connection.start()
        until_s, check, faults, blocks = time.monotonic() + LISTEN_S, PictureCheck(noisy=True), [], 0
        while time.monotonic() < until_s:
            if isinstance(frame := connection.receive(0.1), Frame):
                blocks += 1
                if flaw := check.flaw(frame.block):
                    return fail(flaw, "see Pictures that cannot be used, in docs/camera.md")
            elif frame:
                faults.append(frame)
        if len(faults) > 1:  # the first may come before Aravis has enlarged its socket
            return fail(
                f"{len(faults)} block(s) arrived broken ({faults[0]})",
                "check the cable, the packet size and the buffers",
            )
        if not blocks:
            return warn(
                f"the camera is {connection.form}, but sent none", "run the belt; or check the trigger and any firewall"
            )
        return ok(f"the camera is {connection.form}; {blocks} arrived whole")

    def _check_buffers(self) -> Verdict:
        if self._settings.source.kind != "camera":
            return ok("no camera needs them")
        form, limit = self._form, int(SOCKET_LIMIT.read_text())
        block_bytes = form.width_px * form.block_lines * (1 if form.mono else 3) if form else 2 << 20
        if limit < block_bytes:
            wanted = socket_bytes(block_bytes)
            remedy = f"for a GigE camera, sysctl -w net.core.rmem_max={wanted}, and keep it in /etc/sysctl.d"
            return fail(f"a socket holds {limit} bytes, which is less than a block", remedy)
        return ok(f"a socket holds {limit} bytes")

    def _check_calibration(self) -> Verdict:
        cell = load_cell(self._settings.source)
        if self._form:
            cell.calibration.admit(self._form.width_px, self._form.mono)
        self._cell, calibration = cell, cell.calibration
        if not cell.calibrated:
            return warn("the scale is a guess", "run `stemline calibrate scale`, or set source.mm_per_px")
        said = f"{cell.pixel.across_mm:.4g} mm across and {cell.pixel.along_mm:.4g} mm along"
        lacking = [step for step, part in (("flat", calibration.light), ("robot", calibration.robot)) if part is None]
        if lacking and self._settings.source.kind == "camera":
            return warn(f"{said}; not done: {', '.join(lacking)}", "see docs/calibration.md")
        return ok(said)

    def _check_keys(self) -> Verdict:
        if (folder := self._settings.publish.keys) is None:
            return ok("none are used")
        Keyring(folder)
        return ok(str(folder))

    def _check_recording(self) -> Verdict:
        if (folder := self._settings.record.path) is None:
            return ok("it is off")
        check_folder(folder)
        return ok(f"{folder} can be written")

    def _check_ports(self) -> Verdict:
        keyless = self._settings.publish.model_copy(
            update={"keys": None, "allow": (self._settings.publish.host_and_port[0],)}
        )
        with (
            closing(Publisher(keyless)) as publisher,
            closing(Server(self._settings.metrics, Metrics(), View())) as server,
        ):
            return ok(f"{publisher.address} and {server.url} are free")

    def _check_speed(self) -> Verdict:
        if not (self._form and self._cell and self._loaded):
            raise _MissingError("source, the calibration and the device")
        speed_m_s, decision_mm = fastest_belt(self._form, self._cell, self._loaded, self._settings.robot)
        said, needed = (
            f"this machine can follow {speed_m_s:.1f} m/s, deciding within {decision_mm:g} mm",
            self._settings.source.speed_m_s,
        )
        if self._settings.source.kind == "camera" and self._settings.robot.reach_mm <= decision_mm:
            return fail(f"{said}, which is beyond robot.reach_mm", "lower robot.decision_mm")
        if speed_m_s < needed * HEADROOM:
            grade = fail if speed_m_s < needed else warn
            return grade(
                f"{said}; source.speed_m_s is {needed:g}", "use a GPU, a longer robot.decision_mm or a smaller model"
            )
        return ok(said)
