import pytest

from massively_duck.devices.webgpu.adapters import found_adapters
from tests.devices.webgpu.modes import BOTH_MODES
from tests.oracle import skip_outside_ci


@pytest.fixture(scope="session", params=BOTH_MODES)
def webgpu(request):
    """A device's name."""
    kind, colon, mode = request.param.partition(":")
    numbers = [n for n, adapter in enumerate(found_adapters()) if adapter.is_software == (kind == "software")]
    if not numbers and kind == "hardware":
        pytest.skip("wgpu finds no GPU; its Vulkan driver may be missing.")
    if not numbers:
        skip_outside_ci("wgpu finds no software adapter; install mesa-vulkan-drivers.")
    return f"webgpu:{numbers[0]}{colon}{mode}"
