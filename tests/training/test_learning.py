from itertools import islice

import numpy as np
import pytest
import torch

from stemline.detect.card import slot_table
from stemline.detect.decode import Decoder
from stemline.detect.model import load_model
from stemline.errors import StemlineError
from stemline.training import fit as fitting
from stemline.training.drawn import Studio
from stemline.training.loss import Targets, assign, decode_points
from tests.support.belts import stem
from tests.support.heads import CARD, put, quiet_maps
from tests.support.processes import refusal, stemline

SLOTS = torch.from_numpy(slot_table(CARD.anchors, 416))


def test_training_decodes_a_slot_as_the_detector_does():
    maps = put(quiet_maps(), 1, 1, 4, 7, centre=(0.4, -1), size=(0.3, -0.2), ends=(0.5, -1, -0.7, 0.9))
    slot = 3 * 52 * 52 + 26 * 26 + 4 * 26 + 7
    points = decode_points(torch.from_numpy(maps[1][1, :, 4, 7])[None], SLOTS[[slot]], CARD.centre_stretch)
    assert points.ravel().tolist() == pytest.approx(Decoder(CARD).findings([maps]).tiles[0].rows[0, :8], abs=1e-3)


def test_two_stems_with_the_same_box_are_both_learnt():
    points = torch.tensor([stem(100, 100, 60, heading)[:8] for heading in (45, 135)]).reshape(2, 4, 2).float()
    targets = Targets(torch.zeros(2, dtype=torch.long), points, torch.ones(2))
    stems, slots, answers = assign(torch.zeros(1, len(SLOTS), CARD.fields), SLOTS, targets, 3)
    assert set(stems[answers].tolist()) == {0, 1}
    assert len(set(slots.tolist())) == len(slots)


def test_labels_follow_the_picture_when_it_is_turned():
    checked = 0
    for sample in islice(Studio(0).samples(256), 40):
        for (low, high, butt, base), visible in zip(sample.points, sample.visible, strict=True):
            if visible == 1:
                assert (low <= np.minimum(butt, base)).all()
                assert (np.maximum(butt, base) <= high).all()
                x, y = (butt / 4).astype(int)
                checked += 1
                assert sample.maps[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2, 0].any()
    assert checked > 30


def test_the_network_can_overfit_a_few_crops(model):
    torch.manual_seed(0)
    samples = list(islice(Studio(1).samples(128, uses_per_scene=1), 4))
    learner = fitting.Learner(model.card)
    optimisers, losses = learner.optimisers(), []
    for _ in range(80):
        learner.zero_grad()
        (loss := learner(samples)).backward()
        losses.append(loss.item())
        for optimiser in optimisers:
            optimiser.step()
    assert losses[-1] < losses[0] / 4


def test_an_interrupted_run_resumes_and_another_runs_checkpoint_is_refused(model, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "CHECKPOINT_STEPS", 2)
    steps, interrupt_at = [], [3]

    def rate_share(step, _):
        if step in interrupt_at:
            raise KeyboardInterrupt
        steps.append(step)
        return 0.1

    monkeypatch.setattr(fitting, "rate_share", rate_share)
    with pytest.raises(KeyboardInterrupt):
        fitting.fit(model.card, 5, 0, tmp_path / "checkpoint")
    steps.clear()
    interrupt_at.clear()
    fitting.fit(model.card, 5, 0, tmp_path / "checkpoint")
    assert sorted(set(steps)) == [2, 3, 4]
    with pytest.raises(StemlineError, match="from another run"):
        fitting.fit(model.card.model_copy(update={"trained_on": "else"}), 5, 0, tmp_path / "checkpoint")


def test_one_command_makes_a_model_and_makes_the_same_one_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for name in ("a.onnx", "b.onnx"):
        result = stemline("train", "simulator", "--out", tmp_path / name, "--steps", 3, "--seed", 7)
        assert result.returncode == 0, result.stderr
    first, second = (load_model(path) for path in sorted(tmp_path.iterdir()))
    assert first.card.trained_on == "the simulator, 3 steps, seed 7"
    assert first.content == second.content


def test_an_output_that_cannot_be_written_is_refused_before_training(tmp_path):
    assert "folder that exists" in refusal(stemline("train", "simulator", "--out", tmp_path / "no/m.onnx"))
