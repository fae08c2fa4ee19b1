import pytest

from stemline.errors import StemlineError
from stemline.gpu.detector import import_cuda
from tests.gpu.stand_ins import HostCuda, compile_for_host


@pytest.fixture(scope="session")
def host_library(tmp_path_factory):
    return compile_for_host(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def host_cuda(host_library):
    return HostCuda(host_library)


@pytest.fixture
def real_cuda():
    try:
        cuda = import_cuda()
    except (StemlineError, ImportError) as error:
        pytest.skip(f"needs a GPU: {error}")
    try:
        cuda.init()
        cuda.Device(0)
    except cuda.Error as error:
        pytest.skip(f"needs a GPU: {error}")
    return cuda
