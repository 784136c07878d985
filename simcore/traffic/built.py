"""What a `traffic` section becomes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from simcore.config.traffic import Traffic
from simcore.replay.workload import Workload


@dataclass(frozen=True)
class BuiltTraffic:
    workload: Workload
    traffic: Traffic  # with the format detected, and `kv_capacity_fraction` turned into a concurrency
    identity: Callable[[int], dict[str, Any]]  # a request's names in requests.jsonl
    warnings: list[str] = field(default_factory=list)
    report: dict[str, Any] = field(default_factory=dict)  # further keys of prediction.json
    agentic: bool = False
