"""The kernel that times an adapter's arithmetic on doubles."""

from __future__ import annotations

from massively_duck.codegen.wgsl.bindings import start_shader
from massively_duck.devices.device import Capabilities
from massively_duck.devices.kernel import Kernel
from massively_duck.devices.webgpu.shader import Shader


def fp64_probe(twin: Kernel, capabilities: Capabilities, threads: int) -> Shader:
    """It has the name and the arguments of its twin in C++."""
    shader = start_shader(twin.fields, capabilities)
    probe = shader.linker.use("fp64_probe", shader.bind([0], 8, is_writable=True))
    return shader.finish(twin.name, [f"{probe}();"], threads)
