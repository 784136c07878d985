"""A deployment, reduced to what the replay needs."""

from typing import final

from simcore.replay.cost import StepCost


@final
class PoolSpec:
    """The workers of one role. Limits and blocks are per attention-DP rank."""

    def __init__(
        self,
        *,
        role: str,
        backend: str,
        cost: StepCost,
        replicas: int = 1,
        ranks: int = 1,
        stages: int = 1,
        max_batched_tokens: int,
        max_sequences: int,
        chunked_prefill: bool = True,
        prefill_schedule_interval: int = 1,
        prefill_decode_interval: int = 0,
        spread_bursts: bool = True,
        kv_blocks: int,
        block_size: int,
        request_blocks: int = 0,
        prefix_caching: bool = True,
        context_length: int,
        drafts: int = 0,
    ) -> None:
        self.role = role
        self.backend = backend
        self.cost = cost
        self.replicas = replicas
        self.ranks = ranks
        self.stages = stages
        self.max_batched_tokens = max_batched_tokens
        self.max_sequences = max_sequences
        self.chunked_prefill = chunked_prefill
        self.prefill_schedule_interval = prefill_schedule_interval
        self.prefill_decode_interval = prefill_decode_interval
        self.spread_bursts = spread_bursts
        self.kv_blocks = kv_blocks
        self.block_size = block_size
        self.request_blocks = request_blocks
        self.prefix_caching = prefix_caching
        self.context_length = context_length
        self.emits = role != "prefill"
        self.drafts = drafts if self.emits else 0
        # SGLang takes a token's slot when it samples the token; the others when they feed it back in.
        self.unwritten = 0 if backend == "sglang" else 1
        self.lookahead = (
            self.drafts + 1 - self.unwritten if self.emits else 0
        )  # slots that a decode step needs beyond the known tokens

    def kv_tokens(self) -> int:
        """The longest that one request can grow. Only vLLM takes no slot for its very last token."""
        slots = (self.kv_blocks - self.request_blocks) * self.block_size
        return slots - self.drafts + (1 if self.backend == "vllm" and self.emits else 0)


@final
class ClusterSpec:
    def __init__(
        self,
        pools: list[PoolSpec],
        *,
        router: str = "round_robin",
        overlap_score_credit: float = 1.0,
        prefill_load_scale: float = 1.0,
        temperature: float = 0.0,
        transfer_ms_per_token: float = 0.0,
        transfer_full_prompt: bool = False,
        transfer_contention: bool = False,
        tokenizers: int = 1,
        tokenize_ms: float = 0.0,
        tokenize_ms_per_token: float = 0.0,
        mean_accepted: float = 0.0,
        acceptance_rates: list[float] | None = None,
        acceptance_seed: int = 0,
    ) -> None:
        self.pools = pools  # aggregated, or prefill and decode
        self.router = router
        self.overlap_score_credit = overlap_score_credit
        self.prefill_load_scale = prefill_load_scale
        self.temperature = temperature
        self.transfer_ms_per_token = transfer_ms_per_token
        self.transfer_full_prompt = transfer_full_prompt
        self.transfer_contention = transfer_contention
        self.tokenizers = tokenizers
        self.tokenize_ms = tokenize_ms
        self.tokenize_ms_per_token = tokenize_ms_per_token
        self.mean_accepted = mean_accepted
        self.acceptance_rates = acceptance_rates or []
        self.acceptance_seed = acceptance_seed
