"""One request's state on its way through a deployment."""

from typing import Final, final

from simcore.replay.containers import Node
from simcore.replay.kv_pool import BlockTable

NEVER: Final = -1.0

# What a request in the event heap is waiting for.
ARRIVAL: Final = 0
TOKENIZER: Final = 1
FRONTEND: Final = 2
TRANSFER: Final = 3


@final
class Journey:
    """The details that only per-request output needs."""

    def __init__(self) -> None:
        self.admissions: list[tuple[str, float, int]] = []  # role, time, reused tokens
        self.routes: list[tuple[str, int, int, int]] = []  # role, replica, rank, cached tokens that the router saw
        self.destination_reused_tokens = 0
        self.source_held_ms = NEVER
        self.source_released_ms = NEVER
        self.destination_reserved_ms = NEVER
        self.destination_activated_ms = NEVER


@final
class Request(Node):
    """`order` is its index in the workload."""

    def __init__(self, index: int, prompt: int, output: int, path: list[int]) -> None:
        super().__init__(index)
        self.prompt = prompt
        self.output = output
        self.path = path
        self.awaits = ARRIVAL
        self.rank = -1  # in the aggregated or prefill pool
        self.decode_rank = -1
        self.table = BlockTable(path)
        self.other_table = self.table  # during a hand-off: at the destination before it, at the source after it
        self.transfer_tokens = 0
        self.routed_tokens = 0  # what the router expects it to prefill
        # While it decodes, DecodeBatch keeps `emitted`, `computed`, `last_token_ms` and `table.blocks` for it.
        self.emitted = 0
        self.computed = 0
        self.decoding = False
        self.finish_clock = 0
        self.admissions = 0
        self.first_reused = 0
        self.reused = 0
        self.first_token_ms = NEVER
        self.second_token_ms = NEVER
        self.last_token_ms = NEVER
        self.journey: Journey | None = None

    def known(self) -> int:
        return self.prompt + self.emitted
