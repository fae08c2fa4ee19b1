"""The training loop, and the checkpoint from which it resumes."""

import io
import logging
from itertools import islice
from pathlib import Path
from pickle import UnpicklingError

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from stemline.atomic import write_atomically
from stemline.belt.tiling import TILE_PX
from stemline.detect.card import STRIDES, Card
from stemline.errors import StemlineError
from stemline.training.drawn import MAP_STRIDE, Sample, Studio
from stemline.training.loss import Targets, detection_loss
from stemline.training.muon import Muon
from stemline.training.network import STAGES, Network

log = logging.getLogger(__name__)

CROPS = (256, 16)
WHOLE_TILES = (TILE_PX, 8)
"""Side in pixels and batch size. Crops hold more stems for the work; the last steps use whole tiles,
because channel attention averages over all it is shown."""
WHOLE_TILE_SHARE = 0.08
CHECKPOINT_STEPS = 250
CHECKPOINT_VERSION = 1
MUON_RATE, ADAM_RATE = 0.007, 0.008


def rate_share(step: int, steps: int) -> float:
    """A short rise, a plateau, then a straight fall to nothing."""
    return min((step + 1) / 50, 1, (steps - step) / (0.7 * steps))


class Learner(nn.Module):
    """The network, and a head used in training alone that outlines stems and leaves.

    Those outlines teach the early layers from every pixel rather than from a few boxes.
    """

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self.network = Network(card.fields)
        finer = STRIDES[0] // MAP_STRIDE
        self.outliner = nn.Sequential(nn.Conv2d(STAGES[0].neck, 2 * finer**2, 1), nn.PixelShuffle(finer))

    def forward(self, samples: list[Sample]) -> Tensor:
        device = next(self.parameters()).device
        pictures = torch.from_numpy(np.stack([sample.picture for sample in samples])).to(device)
        maps = torch.from_numpy(np.stack([sample.maps for sample in samples])).to(device).permute(0, 3, 1, 2) / 255
        necks = self.network.necks(pictures)
        loss = detection_loss(self.network.predict(necks), Targets.of(samples, device), self.card, pictures.shape[1])
        outlines = functional.binary_cross_entropy_with_logits(self.outliner(necks[0]), maps, reduction="none")
        return loss + 20 * outlines[:, 0].mean() + 4 * outlines[:, 1].mean()

    def optimisers(self) -> tuple[torch.optim.Optimizer, torch.optim.Optimizer]:
        """Muon for the dense convolutions that feed a batch norm, Adam for the rest."""
        dense = [
            layer.weight
            for layer in self.modules()
            if isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.bias is None
        ]
        rest = [weight for weight in self.parameters() if not any(weight is other for other in dense)]
        return Muon(dense, MUON_RATE, 0.02), torch.optim.AdamW(
            rest, ADAM_RATE, (0.9, 0.98), weight_decay=0.01, fused=True
        )


def _resume(checkpoint: Path, recipe: str, parts: list[nn.Module | torch.optim.Optimizer]) -> int:
    """Restore the parts and return the next step."""
    try:
        saved = torch.load(checkpoint, "cpu", weights_only=True)
    except (RuntimeError, UnpicklingError, EOFError, OSError) as error:
        raise StemlineError(f"checkpoint {checkpoint} is damaged; delete it to start afresh") from error
    if (saved["version"], saved["recipe"]) != (CHECKPOINT_VERSION, recipe):
        raise StemlineError(
            f"checkpoint {checkpoint} is from another run ({saved['recipe']}); repeat that or delete it"
        )
    for part, state in zip(parts, saved["states"], strict=True):
        part.load_state_dict(state)
    log.info("resuming from step %d of %s", saved["step"], checkpoint)
    return int(saved["step"])


def fit(card: Card, steps: int, seed: int, checkpoint: Path) -> Network:
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    learner = Learner(card).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimisers = learner.optimisers()
    parts = [learner, *optimisers]
    first = _resume(checkpoint, card.trained_on, parts) if checkpoint.exists() else 0
    studio = Studio(seed, first)
    streams = {side_px: studio.samples(side_px) for side_px, _ in (CROPS, WHOLE_TILES)}
    losses = []
    with tqdm(range(first, steps), f"training on {device}", steps, initial=first, unit="step", mininterval=5) as bar:
        for step in bar:
            side_px, batch = WHOLE_TILES if step >= (1 - WHOLE_TILE_SHARE) * steps else CROPS
            loss = learner(list(islice(streams[side_px], batch)))
            learner.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(learner.parameters(), 10, error_if_nonfinite=True, foreach=True)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate_share(step, steps)
                optimiser.step()
            losses.append(loss.item())
            if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == steps:
                bar.set_postfix(loss=np.mean(losses[-CHECKPOINT_STEPS:]))
                saved = {"version": CHECKPOINT_VERSION, "recipe": card.trained_on, "step": step + 1}
                torch.save(saved | {"states": [part.state_dict() for part in parts]}, buffer := io.BytesIO())
                write_atomically(checkpoint, buffer.getvalue())
    network: Network = learner.network.cpu().eval()
    return network
