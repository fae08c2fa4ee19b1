import threading
import time
from contextlib import ExitStack, closing

import pytest

from stemline.belt.blocks import PixelSize
from stemline.belt.counter import Counter
from stemline.belt.settle import Pick
from stemline.calibration.cell import Cell
from stemline.link.messages import PICK, STATUS, Messages
from stemline.link.publisher import Publisher
from stemline.settings import PublishSettings
from stemline.states import RUNNING


class Line:
    """The daemon's end of the link, on a belt that moves only when told to."""

    def __init__(self, stack, **settings):
        self.publisher = stack.enter_context(
            closing(Publisher(PublishSettings(address="tcp://127.0.0.1:0", **settings)))
        )
        self.address, self.lock, self.known = self.publisher.address, threading.Lock(), True
        self.begin("a")
        done = threading.Event()
        (heart := threading.Thread(target=self.beat, args=(done,))).start()
        stack.callback(heart.join)
        stack.callback(done.set)

    def begin(self, run):
        with self.lock:
            self.messages, self.belt_mm = Messages(run, Cell(PixelSize(1, 1)), reach_mm=3000), 0

    def status(self):
        with self.lock:
            belt_mm = self.belt_mm if self.known else None
            self.publisher.send(STATUS, self.messages.status(RUNNING, Counter(), self.belt_mm, belt_mm, 0, None))

    def beat(self, done):
        while not done.wait(0.05):
            self.status()

    def pick(self, count=1, name="stem"):
        for _ in range(count):
            with self.lock:
                pick = Pick(self.belt_mm, 0, 0, 50, self.belt_mm, 0, 0.9, 0)
                self.publisher.send(PICK, self.messages.pick(pick, [name], Counter()))
            time.sleep(0.0002)

    def move(self, mm):
        self.belt_mm += mm
        self.status()


@pytest.fixture
def open_line():
    with ExitStack() as stack:
        yield lambda **settings: Line(stack, **settings)


@pytest.fixture
def line(open_line):
    return open_line()
