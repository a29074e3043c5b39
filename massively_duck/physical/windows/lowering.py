"""A window operator as steps, and a pipeline over its rows."""

from __future__ import annotations

from collections.abc import Hashable

from massively_duck.codegen.pipeline import Pipeline
from massively_duck.physical.builder import PlanBuilder
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.operators import Window


def window(plan: PlanBuilder, site: Hashable, source: Pipeline, node: Window, estimator: Estimator) -> Pipeline:
    raise NotImplementedError
