"""A whole `predict` input."""

from typing import ClassVar

from pydantic import Field

from simcore.config.base import Section, Unsupported
from simcore.config.engine import Engine
from simcore.config.evaluation import Evaluation
from simcore.config.router import Router
from simcore.config.traffic import Traffic, default_traffic

# What AISimulate writes into each recommendation when the user asked for no host limits.
_EXECUTION = {
    "resources": {
        "initialization_timeout_seconds": 60.0,
        "shutdown_timeout_seconds": 5.0,
        "memory_limit_gb": "auto",
        "cpu_limit": "auto",
        "reserve_memory_gb": 1.0,
        "reserve_memory_fraction": 0.0,
        "available_memory_fraction": 0.9,
    }
}


class Deployment(Section):
    unsupported: ClassVar[Unsupported] = {"planner": ({}, {"policy": "disabled"}), "execution": ({}, _EXECUTION)}

    engine: Engine
    traffic: Traffic = Field(default_factory=default_traffic)
    router: Router = Field(default_factory=Router)
    evaluation: Evaluation = Field(default_factory=Evaluation)
