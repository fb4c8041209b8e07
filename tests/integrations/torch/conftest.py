import pytest

from support import needs


@pytest.fixture
def torch():
    torch = needs.module("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def ours(torch):
    return needs.module("poolkit.torch")


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    return needs.backend(request.param)


@pytest.fixture
def at_any_size(ours, monkeypatch):
    """Accelerated models use our kernels however small the input."""
    monkeypatch.setattr("poolkit.integrations.torch.acceleration.policy.SMALL", 0)
    monkeypatch.setattr("poolkit.integrations.torch.acceleration.policy.SHORT_LINES", 0)


@pytest.fixture
def networks(ours):
    return needs.module("integrations.torch.networks")


@pytest.fixture
def deterministic(torch):
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def process_group(torch, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()
