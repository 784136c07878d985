# Dense, lengths from distributions, Poisson arrivals, a percentile SLA, two cards and their prices.
engine:
  model: nvidia/Llama-3.1-70B-Instruct-FP8
  hardware: {choices: [h100_sxm, h200_sxm]}
  backend: vllm
  kv_transfer: {bandwidth_gb_per_second: 25}
  workers:
    aggregated: {scheduler: {max_batched_tokens: {choices: [1024, 2048, 8192]}, max_sequences: {choices: [32, 256]}}}
    prefill: {scheduler: {max_batched_tokens: 8192, max_sequences: 4}}
    decode: {scheduler: {max_sequences: 256}}
traffic:
  source:
    type: synthetic
    input_tokens: {distribution: lognormal, mean: 1500, std: 1000, max: 8000}
    output_tokens: {distribution: lognormal, mean: 200, std: 120, max: 1000}
  load: {type: poisson, requests_per_second: {choices: [1, 2, 3, 4, 6, 8, 11, 15, 20]}}
  stop: {requests: 300}
evaluation:
  sla: {limits: {p99_ttft_ms: 1000, p90_tpot_ms: 30}}
  gpu_hour_prices: {h100_sxm: 2.7, h200_sxm: 3.5}
optimization: {target: cost, constraints: {max_candidate_gpus: 8, min_goodput_rps: 7}}
