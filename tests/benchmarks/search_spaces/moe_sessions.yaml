# MoE, conversations at a rate, an attainment, three routers.
engine:
  model: Qwen/Qwen3-30B-A3B
  hardware: h100_sxm
  backend: vllm
  workers:
    aggregated: {scheduler: {max_batched_tokens: {choices: [2048, 8192]}, max_sequences: 256}}
router: {policy: {choices: [round_robin, least_loaded, kv_router]}, overlap_score_credit: 1, prefill_load_scale: 1, temperature: 0}
traffic:
  source:
    type: synthetic-session
    new_input_tokens_per_turn: 2000
    output_tokens_per_turn: 100
    session: {turns: 4, inter_turn_delay_ms: 1000}
  load: {type: poisson, sessions_per_second: {choices: [0.5, 1, 1.5, 2, 3, 4, 6, 8, 12]}}
  stop: {sessions: 80}
evaluation: {sla: {ttft_ms: 400, itl_ms: 15, attainment: 0.9}}
optimization: {target: goodput_per_gpu, constraints: {max_candidate_gpus: 8, min_goodput_rps: 12}}
