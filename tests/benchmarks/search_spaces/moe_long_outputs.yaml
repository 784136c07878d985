# MoE, long outputs, closed loop, two backends.
engine:
  model: Qwen/Qwen3-235B-A22B-FP8
  hardware: h200_sxm
  backend: {choices: [vllm, sglang]}
  workers:
    aggregated:
      scheduler: {max_batched_tokens: {choices: [4096, 16384]}, max_sequences: {choices: [32, 256]}}
traffic:
  source: {type: synthetic, input_tokens: 600, output_tokens: 2000}
  load: {type: concurrency, concurrency: {choices: [8, 16, 32, 64, 96, 128, 192]}}
  stop: {requests_per_load_unit: 3}
evaluation: {sla: {ttft_ms: 1000, itl_ms: 25}}
optimization: {target: goodput_per_gpu, constraints: {max_candidate_gpus: 16, min_goodput_rps: 2}}
