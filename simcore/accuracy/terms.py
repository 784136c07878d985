"""The fitted terms. Each multiplies one physical part of a step or of a request's path."""

from simcore.timing.parts import Deployed

TERMS = {
    "weight_reads": "reading dense weights",
    "matmul": "dense arithmetic",
    "small_kernels": "kernel start-ups and the gaps between them",
    "activations": "norms and other passes over activations",
    "expert_launch": "the expert kernels' start-up",
    "expert_spread": "how many experts a few tokens wake",
    "expert_reads": "reading experts' weights",
    "expert_matmul": "experts' arithmetic",
    "expert_imbalance": "waiting for the busiest expert-parallel GPU",
    "collective_latency": "all-reduce latency",
    "collective_bandwidth": "all-reduce transfer",
    "dispatch_latency": "all-to-all latency",
    "dispatch_bandwidth": "all-to-all transfer",
    "attention_launch": "decode attention's start-up",
    "kv_reads": "decode attention's pass over KV or recurrent state",
    "prompt_attention": "attention over prompts",
    "sampling": "gathering logits and sampling",
    "host_step": "host work in each step that the GPU does not hide",
    "host_request": "the same, for each running request",
    "host_prefill": "the same, for a step with prompt tokens",
    "eager_launch": "launching kernels one by one where no CUDA graph applies",
    "request_service": "front-end work that requests queue for",
    "tokenizing": "the same, for each prompt token",
    "request_delay": "further delay around the first token",
    "token_delay": "the same, for each prompt token",
    "lookahead": "steps that are already scheduled when a request arrives",
    "hand_off": "the handshake between prefill and decode workers",
    "hand_off_steps": "decode steps until a handed-off request is noticed",
}


def fitted_terms(deployed: Deployed) -> dict[str, float]:
    return dict.fromkeys(TERMS, 1.0)
