"""A stored belt through the pipeline at full speed, for `replay` and `label`."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

from tqdm import tqdm

from stemline.calibration.cell import load_cell
from stemline.daemon.device import Loaded
from stemline.daemon.pipeline import Pipeline, Settled
from stemline.detect.model import load_model
from stemline.link.messages import Messages
from stemline.recording.reader import DamagedError, open_take, read_header, take_paths
from stemline.settings import DetectorSettings, RobotSettings, Settings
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
        self.damage: list[str] = []  # takes that could not be played to their ends
        self._runs = 0

    def detector_settings(self) -> DetectorSettings:
        """A recording's own threshold holds for its own model, unless another is set."""
        given = self._settings.detector
        with suppress(DamagedError):
            header = read_header(self._takes[0]) if self._takes and given.score_threshold is None else None
            if header and header.model == load_model(given.model).checksum:
                return given.model_copy(update={"score_threshold": header.score_threshold})
        return given

    def play(self, loaded: Loaded, as_live: bool = True) -> Generator[tuple[Messages, Settled]]:
        """Each row with the run that it is part of. Unless `as_live`, the stride is the longest."""
        with tqdm(unit=" m", bar_format=PROGRESS, delay=2, mininterval=1) as self._progress:
            if self._blocks:
                yield from self._rows(self._blocks, loaded, self._settings.robot if as_live else RobotSettings())
            for path in self._takes:
                try:
                    if take := open_take(path, self._settings):
                        then = take.header.model, take.header.score_threshold
                        if as_live and then != (loaded.model.checksum, loaded.model.card.score_threshold):
                            log.warning(
                                "it was recorded with model %.12s at a threshold of %g, so picks may differ", *then
                            )
                        yield from self._rows(take, loaded, take.robot if as_live else RobotSettings())
                except DamagedError as error:
                    self.damage.append(str(error))

    def _rows(self, source: Source, loaded: Loaded, robot: RobotSettings) -> Iterator[tuple[Messages, Settled]]:
        epoch = None
        with closing(Pipeline(source, loaded.detector, loaded.model.card.mm_per_px, robot=robot).run()) as rows:
            for settled in rows:
                if settled.epoch != epoch:
                    epoch, self._runs = settled.epoch, self._runs + 1
                    messages = Messages(
                        "replay" if self._runs == 1 else f"replay{self._runs}", source.cell, robot.reach_mm
                    )
                self.metres += (settled.inspected_mm - messages.inspected_mm) / 1000
                self._progress.update(self.metres - self._progress.n)
                messages.inspected_mm = settled.inspected_mm
                yield messages, settled
