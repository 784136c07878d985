"""What the timing layer hands to the replay for one role."""

from dataclasses import dataclass, field
from typing import Any

from simcore.replay.cost import StepCost


@dataclass(frozen=True)
class RolePlan:
    cost: StepCost
    kv_blocks: int  # in each attention-DP rank's pool
    request_blocks: int  # held by every running request on top of its tokens: window layers, recurrent state
    context_length: int
    transfer_bytes_per_token: int  # what `kv_transfer.bytes_per_token: auto` means when this role sends
    memory: dict[str, Any]  # reported as memory.<role>
    metadata: dict[str, Any]  # reported as performance_model_metadata.<role>
    warnings: list[str] = field(default_factory=list)
