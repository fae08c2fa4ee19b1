"""`stemline detect`."""

import json
from argparse import Namespace

from tqdm import tqdm

from stemline.daemon.device import load_detector
from stemline.detect.photo import detect_photo
from stemline.errors import StemlineError
from stemline.settings import load_settings
from stemline.sources.images import read_image


def main(args: Namespace) -> None:
    settings = load_settings(args.config, detector={"model": args.model, "device": args.device})
    unreadable = []
    with load_detector(settings.detector) as loaded:
        for path in tqdm(args.images, unit="photo", delay=2, mininterval=1):
            try:
                photo = read_image(path)
            except StemlineError as error:
                unreadable.append(str(error))
                continue
            found = detect_photo(loaded.detector, photo)
            for index in range(len(found)):
                points = {
                    key: getattr(found, key)[index].round(1).tolist() for key in ("xyxy", "centre", "butt", "base")
                }
                name, score = loaded.model.card.classes[found.class_index[index]], round(found.score[index], 3)
                print(json.dumps({"image": str(path), **points, "score": score, "class": name}), flush=True)
    if unreadable:
        raise StemlineError("; ".join(unreadable))
