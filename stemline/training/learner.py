"""A network with what it needs only while it learns."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stemline.detect.card import STRIDES, Card
from stemline.training.loss import Targets, detection_loss
from stemline.training.network import Network
from stemline.training.sample import MAP_STRIDE, Sample


def pictures_of(samples: Sequence[Sample]) -> Tensor:
    return torch.from_numpy(np.stack([sample.picture for sample in samples]))


class Learner(nn.Module):
    """The network, and a head that outlines the stems and leaves of drawn pictures.

    Those outlines teach the early layers from every pixel rather than from a few boxes.
    """

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self.network = Network(card)
        finer = STRIDES[0] // MAP_STRIDE
        outline = nn.Conv2d(self.network.widths[0], 2 * finer**2, 1)
        # It starts quiet, or it would shake a network that is already trained.
        nn.init.zeros_(outline.weight)
        nn.init.constant_(outline.get_parameter("bias"), -3)
        self.outliner = nn.Sequential(outline, nn.PixelShuffle(finer))

    def forward(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """The loss on the objects, and the loss on the outlines."""
        device = next(self.parameters()).device
        pictures = pictures_of(samples).to(device)
        necks = self.network.necks(pictures)
        loss = detection_loss(self.network.predict(necks), Targets.of(samples, device), self.card, pictures.shape[1])
        drawn = {index: sample.maps for index, sample in enumerate(samples) if sample.maps is not None}
        if not drawn:
            return loss, torch.zeros_like(loss)
        maps = torch.from_numpy(np.stack(list(drawn.values()))).to(device).permute(0, 3, 1, 2) / 255
        guess = self.outliner(necks[0])[list(drawn)]
        outlines = functional.binary_cross_entropy_with_logits(guess, maps, reduction="none")
        return loss, (20 * outlines[:, 0].mean() + 4 * outlines[:, 1].mean()) * len(drawn) / len(samples)
