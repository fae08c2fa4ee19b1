"""A stored belt through the pipeline at full speed, for `replay` and `label`."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing

from tqdm import tqdm

from stemline.calibration.cell import load_cell
from stemline.daemon.device import Loaded
from stemline.daemon.pipeline import Pipeline, Settled
from stemline.link.messages import Messages
from stemline.recording.reader import open_takes, take_paths
from stemline.settings import RobotSettings, Settings
from stemline.sources.choose import open_source
from stemline.sources.source import Source

log = logging.getLogger(__name__)

PROGRESS = "{n:.0f} m of belt in {elapsed}, {rate_fmt}"


class StoredBelt:
    """Blocks on disk, or a recording. `metres` is how much has been played."""

    def __init__(self, settings: Settings) -> None:
        assert settings.source.path is not None
        self._settings, self._takes, self.metres = settings, take_paths(settings.source.path), 0.0
        self._blocks = None if self._takes else open_source(settings, load_cell(settings.source))

    def _sources(self, loaded: Loaded, as_live: bool) -> Iterator[tuple[Source, RobotSettings]]:
        if self._blocks:
            yield self._blocks, self._settings.robot
        for take in open_takes(self._takes, self._settings):
            then, now = (
                (take.header.model, take.header.score_threshold),
                (loaded.model.checksum, loaded.model.card.score_threshold),
            )
            if as_live and then != now:
                log.warning("it was recorded with model %.12s at a threshold of %g, so picks may differ", *then)
            yield take, take.robot

    def play(self, loaded: Loaded, as_live: bool = True) -> Generator[tuple[Messages, Settled], None, None]:
        """Each row with the run that it is part of. Unless `as_live`, the stride is the longest."""
        runs = 0
        with tqdm(unit=" m", bar_format=PROGRESS, delay=2, mininterval=1) as progress:
            for source, robot in self._sources(loaded, as_live):
                pipeline = Pipeline(
                    source, loaded.detector, loaded.model.card.mm_per_px, robot=robot if as_live else None
                )
                epoch = None
                with closing(pipeline.run()) as rows:
                    for settled in rows:
                        if settled.epoch != epoch:
                            epoch, runs = settled.epoch, runs + 1
                            messages = Messages("replay" if runs == 1 else f"replay{runs}", source.cell, robot.reach_mm)
                        self.metres += (settled.inspected_mm - messages.inspected_mm) / 1000
                        progress.update(self.metres - progress.n)
                        messages.inspected_mm = settled.inspected_mm
                        yield messages, settled
