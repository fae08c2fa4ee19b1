import os
from types import SimpleNamespace

import pytest
from hypothesis import settings

from stemline.detect.model import load_model
from stemline.settings import SimulatorSettings
from stemline.simulator.belt import SimulatedBelt
from tests.support.belts import write_blocks

os.environ["OMP_NUM_THREADS"] = "1"  # on a busy machine torch's threads spin against each other

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test reads the user's settings, writes their cache or takes the default ports."""
    for name in [name for name in os.environ if name.startswith("STEMLINE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("STEMLINE_PUBLISH__ADDRESS", "tcp://127.0.0.1:0")
    monkeypatch.setenv("STEMLINE_METRICS__ADDRESS", "127.0.0.1:0")


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture(scope="session")
def short_belt(tmp_path_factory):
    """Three metres of the reference belt, in memory and as a folder of blocks."""
    belt = SimulatedBelt(SimulatorSettings(seed=3, leaves_per_metre=5), 0.75)
    picture = belt.lines(0, 4000)
    folder = write_blocks(tmp_path_factory.mktemp("belt") / "blocks", picture, suffix="bmp")
    return SimpleNamespace(picture=picture, folder=folder, truth=belt.stems(3000))
