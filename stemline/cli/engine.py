"""`stemline engine`."""

import logging
from argparse import Namespace
from contextlib import closing

from stemline.detect.model import load_model
from stemline.errors import StemlineError
from stemline.gpu.detector import GpuDetector
from stemline.settings import load_settings

log = logging.getLogger(__name__)


def main(args: Namespace) -> None:
    settings = load_settings(args.config, detector={"model": args.model}).detector
    model = load_model(settings.model).with_threshold(settings.score_threshold)
    with closing(GpuDetector(model, settings.cache_dir, args.rebuild)) as detector:
        if detector.engine_path is None:
            raise StemlineError(f"detector.cache_dir {settings.cache_dir} must be a folder that can be written")
        log.info("ready: %s", detector.description)
        print(detector.engine_path)
