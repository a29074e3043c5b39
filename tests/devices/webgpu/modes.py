"""The WebGPU devices that tests run on: the software adapter, and under `-m gpu` the best hardware one."""

import pytest

ONE_MODE = ["software", pytest.param("hardware", marks=pytest.mark.gpu)]
BOTH_MODES = [*ONE_MODE, "software:portable", pytest.param("hardware:portable", marks=pytest.mark.gpu)]
