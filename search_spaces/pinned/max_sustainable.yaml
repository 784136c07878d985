# How many requests a second can this deployment carry inside the SLA, and what does a token then cost?
# The price is an example: write your own.
engine:
  model: Qwen/Qwen3-32B-FP8
  hardware: h200_sxm
  backend: vllm
  workers:
    aggregated:
      parallelism: {replicas: 2, tensor: 2}
traffic:
  source: {type: synthetic, input_tokens: 2000, output_tokens: 300}
  load: {type: max_sustainable}
  stop: {requests: 2000}
evaluation:
  sla:
    limits: {p99_ttft_ms: 500, p99_tpot_ms: 30}
  gpu_hour_prices: {h200_sxm: 3.5}
