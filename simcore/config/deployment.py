"""A whole `predict` input."""

from typing import ClassVar

from pydantic import Field

from simcore.config.base import Section, Unsupported
from simcore.config.engine import Engine
from simcore.config.evaluation import Evaluation
from simcore.config.router import Router
from simcore.config.traffic import Traffic, default_traffic


class Deployment(Section):
    unsupported: ClassVar[Unsupported] = {"planner": ({}, {"policy": "disabled"}), "execution": ({},)}

    engine: Engine
    traffic: Traffic = Field(default_factory=default_traffic)
    router: Router = Field(default_factory=Router)
    evaluation: Evaluation = Field(default_factory=Evaluation)
