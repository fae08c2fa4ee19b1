import os
import shutil
from contextlib import closing
from importlib.util import find_spec

import pytest

from tests.support.cell import Cell


@pytest.fixture
def cell(tmp_path):
    if not (find_spec("gi") and shutil.which("ip")) and not os.environ.get("CI"):
        pytest.skip("needs the `camera` extra, Aravis and iproute2")
    with closing(Cell(tmp_path)) as cell:
        yield cell
