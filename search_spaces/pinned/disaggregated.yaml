# Separate prefill and decode pools, each with its own forward model, under Poisson arrivals.
engine:
  model: MiniMaxAI/MiniMax-M2.7
  hardware: h200_sxm
  backend: vllm
  mode: disaggregated
  kv_transfer: {bandwidth_gb_per_second: 50}
  workers:
    prefill:
      parallelism: {tensor: 4, moe_expert: 4}
      timing: {forward_model: op_level}
    decode:
      parallelism: {tensor: 4, moe_tensor: 4}
      timing: {forward_model: fpm}
traffic:
  source: {type: synthetic, input_tokens: 4096, output_tokens: 512}
  load: {type: poisson, requests_per_second: 3}
  stop: {requests: 600}
