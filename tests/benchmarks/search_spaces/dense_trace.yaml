# Dense, two minutes of the Mooncake conversation trace at several speeds.
engine:
  model: meta-llama/Meta-Llama-3.1-8B
  hardware: h100_sxm
  backend: vllm
  kv_transfer: {bandwidth_gb_per_second: 50}
  workers:
    aggregated: {scheduler: {max_batched_tokens: {choices: [2048, 8192, 32768]}, max_sequences: 256}}
    prefill: {scheduler: {max_batched_tokens: 32768, max_sequences: {choices: [1, 8]}}}
    decode: {scheduler: {max_sequences: 256}}
router: {policy: {choices: [round_robin, kv_router]}, overlap_score_credit: 1, prefill_load_scale: 1, temperature: 0}
traffic:
  source: {type: trace, paths: [mooncake_conversation.jsonl]}
  load: {type: trace_timestamps, speedup: {choices: [0.25, 0.5, 0.75, 1, 1.5, 2]}}
  stop: {max_virtual_time_seconds: 120}
evaluation: {sla: {ttft_ms: 2000, itl_ms: 25}}
optimization: {target: goodput_per_gpu, constraints: {max_candidate_gpus: 8, min_goodput_rps: 2}}
