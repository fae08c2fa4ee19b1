"""`stemline doctor`."""

import logging
from argparse import Namespace
from functools import partial

from stemline.doctor.checks import Examination
from stemline.errors import StemlineError
from stemline.settings import load_settings


def main(args: Namespace) -> None:
    for part in ("belt", "calibration", "daemon", "sources"):  # the verdicts say it all, but for a long engine build
        logging.getLogger(f"stemline.{part}").setLevel(logging.ERROR)
    failed = []
    examination = Examination(
        partial(load_settings, args.config, detector={"model": args.model, "device": args.device})
    )
    for name, verdict in examination.verdicts():
        print(f"{verdict.grade:5} {name:12} {verdict.said}", flush=True)
        if verdict.remedy:
            print(f"{'':18} remedy: {verdict.remedy}", flush=True)
        failed += [name] * (verdict.grade == "FAIL")
    if failed:
        raise StemlineError(f"these checks failed: {', '.join(failed)}")
