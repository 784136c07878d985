# Dense, long prompts, closed loop.
engine:
  model: Qwen/Qwen3-32B-FP8
  hardware: h200_sxm
  backend: vllm
  workers:
    aggregated: {scheduler: {max_batched_tokens: {choices: [2048, 4096, 8192, 16384]}, max_sequences: 256}}
    prefill: {scheduler: {max_batched_tokens: 16384, max_sequences: {choices: [1, 2, 4]}}}
    decode: {scheduler: {max_sequences: 256}}
traffic:
  source: {type: synthetic, input_tokens: 6000, output_tokens: 300}
  load: {type: concurrency, concurrency: {choices: [2, 4, 8, 12, 16, 24, 32, 48, 64]}}
  stop: {requests_per_load_unit: 8}
evaluation: {sla: {ttft_ms: 900, itl_ms: 18}}
optimization: {target: goodput_per_gpu, constraints: {max_candidate_gpus: 8, min_goodput_rps: 3}}
