"""Parses the command line and turns failures into one message. Heavy imports wait for their command."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from stemline.errors import StemlineError

log = logging.getLogger("stemline")

DEFAULT_STEPS = 18000


def _at_least(least: int, text: str) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number from {least} up, not {text!r}")
    return int(text)


def parser() -> argparse.ArgumentParser:
    config = argparse.ArgumentParser(add_help=False)
    config.add_argument("--config", type=Path, metavar="FILE", help="settings, in TOML")
    model = argparse.ArgumentParser(add_help=False, parents=[config])
    model.add_argument("--model", type=Path, metavar="FILE", help="an ONNX model (default: the bundled one)")
    device = argparse.ArgumentParser(add_help=False, parents=[model])
    device.add_argument("--device", choices=("auto", "cpu", "gpu"), help="default: auto, the GPU if it works")

    top = argparse.ArgumentParser(prog="stemline", description="Finds leaf stems on a belt and tells a robot.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=parents)

    command("run", "the daemon; with no settings, on the simulated belt", device)

    listen = command("listen", "print what a robot would receive, one JSON object a line", config)
    listen.add_argument("address", nargs="?", help="default: publish.address, tcp://127.0.0.1:5555")
    listen.add_argument("--all", action="store_true", help="print every status, not only changes of state")

    replay = command("replay", "put a stored belt through the pipeline at full speed and print its picks", device)
    replay.add_argument("path", metavar="PATH", help="a folder of blocks, or one long image")
    replay.add_argument("--mm-per-px", type=float, metavar="X", help="the size of a pixel on the belt")
    replay.add_argument("--mm-per-line", type=float, metavar="X", help="its size along the belt, if that differs")

    detect = command("detect", "find the stems in photos", device)
    detect.add_argument("images", type=Path, nargs="+", metavar="IMAGE")

    engine = command("engine", "build, check and cache the TensorRT engine for this GPU", model)
    engine.add_argument("--rebuild", action="store_true", help="build even if a good one is cached")

    train = command("train", "train a model; run the same command again to resume")
    train.add_argument("data", choices=("simulator",), metavar="DATA", help="`simulator`: drawn leaves")
    train.add_argument("--out", type=Path, required=True, metavar="MODEL.onnx")
    train.add_argument(
        "--steps", type=lambda text: _at_least(1, text), default=DEFAULT_STEPS, help="default: %(default)s"
    )
    train.add_argument("--seed", type=lambda text: _at_least(0, text), default=0, help="default: %(default)s")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    logging.basicConfig(format="%(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    # Stemline shares out the cores itself; these libraries' own threads would only spin against it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    try:
        import_module(f"stemline.cli.{args.command}").main(args)
    except StemlineError as error:
        log.error("%s", error)
        return error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 128 + signal.SIGPIPE
    except OSError as error:
        log.error("%s", error)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
