"""Engines on disk. Each is a zip file, whose checksums show damage and whose key shows staleness."""

import io
import json
import logging
import zipfile
from dataclasses import dataclass
from pathlib import Path

from stemline.atomic import write_atomically

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
Key = dict[str, str]


@dataclass(frozen=True)
class Built:
    plan: bytes
    cubin: bytes
    precision: str  # with the reason, if it is not FP16


def read_cached(path: Path, key: Key) -> Built | None:
    """None, with the reason in the log, if there is nothing usable."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            built = Built(archive.read("engine.plan"), archive.read("kernels.cubin"), manifest["precision"])
        changed = [name for name, value in {"version": FORMAT_VERSION, **key}.items() if manifest.get(name) != value]
    except FileNotFoundError, NotADirectoryError:
        log.info("engine %s is missing", path)
    except Exception as error:  # zipfile raises a dozen kinds on a damaged header
        log.warning("engine %s is damaged (%s)", path, error)
    else:
        if not changed:
            return built
        log.info("engine %s is stale: its %s changed", path, " and ".join(changed))
    return None


def write_cached(path: Path, key: Key, built: Built) -> bool:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", json.dumps({"version": FORMAT_VERSION, **key, "precision": built.precision}))
        archive.writestr("engine.plan", built.plan)
        archive.writestr("kernels.cubin", built.cubin)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, buffer.getvalue())
    except OSError as error:
        log.warning("the engine cannot be saved in %s (%s), so each start will build it", path.parent, error.strerror)
        return False
    return True
