"""A plan's steps for a device that takes WGSL. Rendering them is what finds all that the device cannot do."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.codegen.arguments import Counter
from massively_duck.codegen.wgsl.folds import render_fold
from massively_duck.codegen.wgsl.render import Renderer
from massively_duck.physical.plan import FixedStep, LaunchStep, Step, Target


def as_shaders(steps: Sequence[Step], target: Target, failure_flag: Counter) -> tuple[Step, ...]:
    renderer = Renderer(target.shape, target.capabilities, failure_flag)

    def rendered(step: Step) -> Step:
        if isinstance(step, FixedStep):
            fold, added = render_fold(step.kernel, step.arguments, target.shape, target.capabilities, failure_flag)
            return step._replace(kernel=fold, arguments=(*step.arguments, *added))
        if not isinstance(step, LaunchStep):
            return step
        shader, more = renderer.render(step.program, step.arguments, step.shared_bytes)
        program = step.program._replace(arguments=(*step.program.arguments, *more))
        return step._replace(program=program, arguments=(*step.arguments, *more.values()), kernel=shader)

    return tuple(map(rendered, steps))
