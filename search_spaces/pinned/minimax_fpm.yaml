# One deployment, timed from measured whole forward passes.
engine:
  model: MiniMaxAI/MiniMax-M2.7
  hardware: h200_sxm
  backend: vllm
  workers:
    aggregated:
      parallelism: {tensor: 4, moe_tensor: 4}
      timing: {forward_model: fpm}
traffic:
  source: {type: synthetic, input_tokens: 4096, output_tokens: 512}
  load: {type: concurrency, concurrency: 16}
  stop: {requests: 160}
