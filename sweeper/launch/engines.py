"""A pool's settings in each engine's own words. Defaults drift between releases, so all are written out."""

from typing import Any

from sweeper.launch.pools import Pool
from sweeper.launch.shell import Flag

NAMES = {"vllm": "vLLM", "sglang": "SGLang", "trtllm": "TensorRT-LLM"}
CHECKED = {
    "vllm": "the source of vLLM 0.25.1 and 0.31.0",
    "sglang": "the source of SGLang 0.5.14 and 0.5.21",
    "trtllm": "the documentation of TensorRT-LLM 1.3",
}
SGLANG_BOOTSTRAP_PORT = 8998
_VLLM_GRAPH_TOKENS = 512


def vllm_flags(pool: Pool) -> list[Flag]:
    engine, shape, scheduler, cache = pool.engine, pool.shape, pool.worker.scheduler, pool.worker.kv_cache
    flags: list[Flag] = [
        ("--tensor-parallel-size", shape.tensor),
        ("--pipeline-parallel-size", shape.pipeline),
        ("--data-parallel-size", shape.attention_data),
    ]
    if shape.moe_expert > 1:
        flags.append(("--enable-expert-parallel",))
    flags += [
        ("--max-model-len", pool.plan.context_length),
        ("--max-num-batched-tokens", scheduler.max_batched_tokens),
        ("--max-num-seqs", scheduler.max_sequences),
        ("--enable-chunked-prefill" if pool.chunked else "--no-enable-chunked-prefill",),
        ("--enable-prefix-caching" if cache.prefix_caching else "--no-enable-prefix-caching",),
        ("--block-size", cache.block_size),
        ("--kv-cache-dtype", _kv_dtype(pool, "fp8")),
        ("--num-gpu-blocks-override", pool.fixed_blocks)
        if pool.fixed_blocks
        else ("--gpu-memory-utilization", cache.capacity.memory_fraction),
    ]
    # `op_level` prices every decode batch with a CUDA graph. vLLM counts their sizes in tokens, by sixteens.
    graph_tokens = -(-scheduler.max_sequences * (1 + engine.drafts) // 16) * 16
    flags.append(
        ("--max-cudagraph-capture-size", min(max(graph_tokens, _VLLM_GRAPH_TOKENS), scheduler.max_batched_tokens))
    )
    if pool.quantizes_on_load:
        flags.append(("--quantization", "fp8"))
    if scheduler.prefill_schedule_interval > 1:
        flags.append(("--prefill-schedule-interval", scheduler.prefill_schedule_interval))
    if engine.drafts:
        method = "mtp" if engine.nextn else "ngram"
        flags.append(("--speculative-config", {"method": method, "num_speculative_tokens": engine.drafts}))
    if pool.role != "aggregated":
        side = "kv_producer" if pool.role == "prefill" else "kv_consumer"
        flags.append(("--kv-transfer-config", {"kv_connector": "NixlConnector", "kv_role": side}))
    return flags


def sglang_flags(pool: Pool) -> list[Flag]:
    engine, shape, scheduler, cache = pool.engine, pool.shape, pool.worker.scheduler, pool.worker.kv_cache
    ranks, tokens = shape.attention_data, scheduler.max_batched_tokens
    flags: list[Flag] = [("--tp-size", shape.tensor * ranks), ("--pp-size", shape.pipeline), ("--dp-size", ranks)]
    if ranks > 1:
        flags.append(("--enable-dp-attention",))
    if pool.is_moe:
        flags.append(("--expert-parallel-size", shape.moe_expert))
    flags += [
        ("--context-length", pool.plan.context_length),
        # SGLang divides the chunk size and the running requests among the ranks, as the replay does the first.
        ("--chunked-prefill-size", tokens if pool.chunked else -1),
        ("--max-prefill-tokens", tokens if pool.chunked else max(1, tokens // ranks)),
        ("--max-running-requests", scheduler.max_sequences * ranks),
        ("--cuda-graph-max-bs-decode", scheduler.max_sequences),
        ("--page-size", cache.block_size),
        ("--kv-cache-dtype", _kv_dtype(pool, "fp8_e4m3")),
        ("--max-total-tokens", pool.fixed_blocks * cache.block_size)
        if pool.fixed_blocks
        else ("--mem-fraction-static", cache.capacity.memory_fraction),
    ]
    if not cache.prefix_caching:
        flags.append(("--disable-radix-cache",))
    if pool.quantizes_on_load:
        flags.append(("--quantization", "fp8"))
    if scheduler.prefill_decode_interval:
        flags.append(("--prefill-decode-interval", scheduler.prefill_decode_interval))
    if engine.drafts:
        flags += [
            ("--speculative-algorithm", "EAGLE" if engine.nextn else "NGRAM"),
            ("--speculative-num-steps", engine.drafts),
            # One chain of drafts, not a tree. The count includes the token that is being fed.
            ("--speculative-eagle-topk" if engine.nextn else "--speculative-ngram-max-bfs-breadth", 1),
            ("--speculative-num-draft-tokens", engine.drafts + 1),
        ]
    if pool.role != "aggregated":
        flags += [
            ("--disaggregation-mode", pool.role),
            ("--disaggregation-transfer-backend", "nixl"),
            ("--disaggregation-bootstrap-port", SGLANG_BOOTSTRAP_PORT),
        ]
    return flags


def trtllm_options(pool: Pool) -> dict[str, Any]:
    """The content of the options YAML."""
    engine, shape, scheduler, cache = pool.engine, pool.shape, pool.worker.scheduler, pool.worker.kv_cache
    options: dict[str, Any] = {
        "tensor_parallel_size": shape.tensor * shape.attention_data,
        "pipeline_parallel_size": shape.pipeline,
        "enable_attention_dp": shape.attention_data > 1,
    }
    if pool.is_moe:
        options |= {"moe_tensor_parallel_size": shape.moe_tensor, "moe_expert_parallel_size": shape.moe_expert}
    capacity = (
        {"max_tokens": pool.fixed_blocks * cache.block_size}
        if pool.fixed_blocks
        else {"free_gpu_memory_fraction": cache.capacity.memory_fraction}
    )
    options |= {
        "max_seq_len": pool.plan.context_length,
        "max_num_tokens": scheduler.max_batched_tokens,
        "max_batch_size": scheduler.max_sequences,
        "enable_chunked_prefill": pool.chunked,
        "kv_cache_config": {
            "tokens_per_block": cache.block_size,
            "enable_block_reuse": cache.prefix_caching,
            "dtype": "fp8" if pool.served.kv == "fp8" else "auto",
            **capacity,
        },
        # By default most batch sizes above 32 run without a CUDA graph, which is slower than what was simulated.
        "cuda_graph_config": {"enable_padding": True, "max_batch_size": scheduler.max_sequences},
    }
    if engine.drafts:
        kind = {"decoding_type": "MTP", "num_nextn_predict_layers": engine.nextn}
        options["speculative_config"] = {
            **(kind if engine.nextn else {"decoding_type": "NGram"}),
            "max_draft_len": engine.drafts,
        }
    if pool.role == "prefill" or engine.speculation:
        options["disable_overlap_scheduler"] = True
    if pool.role != "aggregated":
        options["cache_transceiver_config"] = {"backend": "NIXL"}
    return options


def _kv_dtype(pool: Pool, fp8: str) -> str:
    """`auto` is the checkpoint's own format, so BF16 is named only to overrule one that asks for FP8."""
    return fp8 if pool.served.kv == "fp8" else "bfloat16" if pool.checkpoint.kv == "fp8" else "auto"
