"""`stemline eval`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from stemline.cli.scale import stated_pixel
from stemline.daemon.device import load_detector
from stemline.evaluation.charts import write_trial_pictures
from stemline.evaluation.trial import FAINT_SCORE, figures, names_in_labels, require_objects, try_on
from stemline.labels.folder import read_folder
from stemline.labels.scale import with_scale
from stemline.settings import load_settings

SUMMARY = """\
{pictures} pictures with {objects} objects to find
AP50       {ap50:.3f}
AP50-95    {ap50_95:.3f}
precision  {precision:.3f} at a score threshold of {score_threshold}
recall     {recall:.3f}
size       {size_mb} MB, {weights:,} weights
speed      {ms_per_picture} ms a picture on the {device}"""


def _in_words(result: dict[str, Any]) -> str:
    lines = [SUMMARY.format_map(result)]
    if result["heading_p95_deg"] is not None:
        lines.append(f"heading    95% are within {result['heading_p95_deg']} degrees")
    if len(result["ap50_by_class"]) > 1:
        lines += [f"AP50       {ap50:.3f} for {name}" for name, ap50 in result["ap50_by_class"].items()]
    return "\n".join(lines)


def main(args: Namespace) -> None:
    settings = load_settings(args.config, detector={"model": args.model, "device": args.device}).detector
    pixel = stated_pixel(args)
    with load_detector(settings) as loaded:
        examples = with_scale(read_folder(args.data, [args.split], args.drawn_in)[0], pixel, loaded.model.card)
        require_objects(examples, args.data, args.split)
        model, classes = loaded.model, names_in_labels(loaded.model.card, examples)
        real = try_on(examples, loaded.detector, classes, model.card.mm_per_px)
    again = settings.model_copy(update={"score_threshold": FAINT_SCORE, "device": loaded.device})
    with load_detector(again, quietly=True) as loaded:
        faint = try_on(examples, loaded.detector, classes, model.card.mm_per_px)
    result = {"split": args.split, "device": loaded.device} | figures(model, faint, real)
    print(json.dumps(result) if args.json else _in_words(result), flush=True)
    folder = args.pictures or Path(f"{model.path.stem}-{args.split}")
    write_trial_pictures(folder, faint, real, model.card.score_threshold)
