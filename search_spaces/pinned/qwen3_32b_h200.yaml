# One deployment, timed from measured kernels: two TP2 replicas under 32 clients.
engine:
  model: Qwen/Qwen3-32B-FP8
  hardware: h200_sxm
  backend: vllm
  workers:
    aggregated:
      parallelism: {replicas: 2, tensor: 2}
traffic:
  source: {type: synthetic, input_tokens: 2000, output_tokens: 300}
  load: {type: concurrency, concurrency: 32}
  stop: {requests: 320}
evaluation:
  sla: {ttft_ms: 500, itl_ms: 20}
