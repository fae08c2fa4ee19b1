"""The file from which an interrupted training resumes."""

import io
import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch.optim import Optimizer

from stemline.atomic import write_atomically
from stemline.detect.card import ANCHORS_PER_CELL
from stemline.detect.migrate import FORMAT_1_FIRST_CLASS, add_grip_rows
from stemline.errors import StemlineError
from stemline.training.learner import Learner

log = logging.getLogger(__name__)

FORMAT_VERSION = 2


@dataclass(frozen=True)
class History:
    losses: list[float] = field(default_factory=list)  # one for each step taken
    validation: dict[int, float] = field(default_factory=dict)  # the loss after so many steps


def _widened(state: Any) -> Any:
    """In format 1, the heads' weights and moments were the only tensors of this length."""
    if isinstance(state, dict):
        return {key: _widened(value) for key, value in state.items()}
    if isinstance(state, torch.Tensor) and state.shape[:1] == (ANCHORS_PER_CELL * (FORMAT_1_FIRST_CLASS + 1),):
        return torch.from_numpy(add_grip_rows(state.numpy()))
    return state


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: str  # all that must be the same for a run to go on

    def save(self, learner: Learner, optimisers: Sequence[Optimizer], history: History) -> None:
        states = [learner.state_dict(), *(optimiser.state_dict() for optimiser in optimisers)]
        saved = {"version": FORMAT_VERSION, "recipe": self.run, "anchors": learner.card.anchors, "states": states}
        torch.save(saved | {"history": asdict(history)}, buffer := io.BytesIO())
        write_atomically(self.path, buffer.getvalue())

    def restore(self, learner: Learner, optimisers: Sequence[Optimizer]) -> History:
        try:
            saved = torch.load(self.path, "cpu", weights_only=True)
            version, run = saved["version"], saved["recipe"]
        except (RuntimeError, UnpicklingError, EOFError, OSError, LookupError, TypeError, ValueError) as error:
            raise StemlineError(f"checkpoint {self.path} is damaged; delete it to start afresh") from error
        if version == 1:
            saved["states"] = [_widened(state) for state in saved["states"]]
            # It holds no anchors, so half its steps are taken again, to fit today's.
            saved |= {"anchors": learner.card.anchors, "history": {"losses": [math.nan] * (saved["step"] // 2)}}
        elif version != FORMAT_VERSION:
            raise StemlineError(f"checkpoint {self.path} has format {version!r}, from a later Stemline")
        if run != self.run:
            raise StemlineError(
                f"checkpoint {self.path} is from another run ({run}) than this ({self.run}); repeat that or delete it"
            )
        learner.card = learner.card.model_copy(update={"anchors": saved["anchors"]})
        learner.load_state_dict(saved["states"][0])
        for optimiser, state in zip(optimisers, saved["states"][1:], strict=True):
            optimiser.load_state_dict(state)
        history = History(**saved["history"])
        log.info("resuming from step %d of %s", len(history.losses), self.path)
        return history
