"""`stemline engine`."""

import logging
from argparse import Namespace
from contextlib import closing

from stemline.detect.model import load_model
from stemline.gpu.detector import GpuDetector
from stemline.settings import load_settings

log = logging.getLogger(__name__)


def main(args: Namespace) -> None:
    settings = load_settings(args.config, detector={"model": args.model}).detector
    with closing(GpuDetector(load_model(settings.model), settings.cache_dir, args.rebuild)) as detector:
        log.info("ready: %s", detector.description)
        print(detector.engine_path)
