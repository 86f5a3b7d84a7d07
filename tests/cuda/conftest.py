import pytest

from tests.support import thorough


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.cuda), thorough("cpu")])
def device(request):
    """Each test also runs on the CPU, so that its own code is checked where there is no GPU."""
    return request.param
