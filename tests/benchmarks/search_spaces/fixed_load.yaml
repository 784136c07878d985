# Dense, one fixed Poisson load, a percentile SLA, two backends.
engine:
  model: Qwen/Qwen3-32B
  hardware: h200_sxm
  backend: {choices: [vllm, sglang]}
  workers:
    aggregated: {scheduler: {max_batched_tokens: {choices: [1024, 2048, 8192]}, max_sequences: {choices: [16, 256]}}}
    prefill: {scheduler: {max_batched_tokens: 8192, max_sequences: {choices: [1, 4]}}}
    decode: {scheduler: {max_sequences: {choices: [32, 256]}}}
traffic:
  source: {type: synthetic, input_tokens: 2000, output_tokens: 250}
  load: {type: poisson, requests_per_second: 10}
  stop: {requests: 300}
evaluation: {sla: {limits: {p99_ttft_ms: 500, p99_tpot_ms: 25}}}
optimization: {target: min_gpus, constraints: {max_candidate_gpus: 14}}
