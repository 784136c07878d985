"""Derives a model from the dimensions in its `config.json`. Its name plays no part."""

import re
from collections.abc import Mapping
from typing import Any

from simcore.catalog.formats import read_formats
from simcore.catalog.model import Experts, Indexer, Latent, Linear, Model

Config = Mapping[str, Any]

MAX_LAYERS = 10_000
# A key that reveals a structure which the cost model lacks.
_UNPRICED = {
    "is_encoder_decoder": "an encoder",
    "hybrid_override_pattern": "Mamba layers",
    "layers_block_type": "Mamba layers",
    "mamba_d_state": "Mamba layers",
    "ssm_state_size": "Mamba layers",
    "state_size": "Mamba layers",
    "block_configs": "layers of different sizes",
    "compress_ratios": "compressed sparse attention",
    "hc_mult": "hyper-connections",
    "linear_attn_config": "Kimi delta attention",
    "sparse_attention_config": "block-sparse attention",
    "global_head_dim": "two sizes of attention head",
    "swa_head_dim": "two sizes of attention head",
    "attention_other_setting": "two sizes of attention head",
    "attention_chunk_size": "chunked local attention",
    "num_kv_shared_layers": "KV shared between layers",
    "cross_attention_layers": "cross-attention",
    "routed_expert_hidden_size": "latent experts",
    "zero_expert_num": "zero-computation experts",
    "share_expert_dim": "attention heads that vary by layer",
}
_LAYER_TYPES = {"full_attention", "sliding_attention", "linear_attention", "deepseek_sparse_attention"}
_UNGATED = {"relu", "relu2", "gelu", "gelu_new", "gelu_fast"}
_NOT_GENERATIVE = ("ForMaskedLM", "ForSequenceClassification", "ForTokenClassification")
# A saved config leaves out what equals the default of its class in `transformers`.
_TIED = {"tie_word_embeddings": True}
_GEMMA = {**_TIED, "gated_mlp": True, "head_dim": 256}
_CLASS_DEFAULTS: dict[object, Config] = {
    "cohere": _TIED,
    "cohere2": {**_TIED, "sliding_window_pattern": 4},
    "gemma": _GEMMA,
    "gemma2": {**_GEMMA, "sliding_window_pattern": 2},
    "gemma3_text": {
        **_GEMMA,
        "sliding_window_pattern": 6,
        "vocab_size": 262_208,
        "max_position_embeddings": 131_072,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
    },
    "starcoder2": {**_TIED, "gated_mlp": False},
}


def derive_model(config: Config, quantization: Config | None = None) -> Model:
    """Raises ValueError with the reason. `quantization` is the checkpoint's `hf_quant_config.json`, if it has one."""
    text = {**config, **(config.get("text_config") or {})}
    text = {**_CLASS_DEFAULTS.get(text.get("model_type"), {}), **text}
    if (classes := text.get("architectures")) and all(name.endswith(_NOT_GENERATIVE) for name in classes):
        raise ValueError(f"`{classes[0]}` generates no tokens; use a decoder-only language model")
    for key, structure in _UNPRICED.items():
        if text.get(key):
            raise ValueError(f"it has {structure} (`{key}`), which Sweeper cannot price")
    layers, hidden, heads = (_size(text, key) for key in ("num_hidden_layers", "hidden_size", "num_attention_heads"))
    if layers > MAX_LAYERS:
        raise ValueError(f"`num_hidden_layers` is over the limit of {MAX_LAYERS:,}")
    types, routed = _layer_types(text, layers), _routed_layers(text, layers)
    experts = _experts(text, sum(routed))
    full = [layer for layer, kind in enumerate(types) if kind != "linear_attention"]
    if not full:
        raise ValueError("it has no attention layers, which Sweeper cannot price")
    typical = {
        "attention": _middle(full),
        "linear": _middle([layer for layer in range(layers) if layer not in full]),
        "dense": _middle([layer for layer in range(layers) if not routed[layer]]),
        "experts": _middle([layer for layer in range(layers) if routed[layer]]),
    }
    typical |= {"attention_output": typical["attention"], "shared": typical["experts"]}
    scheme = (quantization or {}).get("quantization") or text.get("quantization_config") or {}
    window_layers = types.count("sliding_attention")
    return Model(
        layers=layers,
        hidden=hidden,
        vocabulary=_size(text, "vocab_size"),
        max_context=_size(text, "max_position_embeddings", "max_seq_len", "seq_length"),
        heads=heads,
        kv_heads=_size(text, "num_key_value_heads", "multi_query_group_num", default=heads),
        head_dim=_size(text, "head_dim", default=max(1, hidden // heads)),
        dense_width=0 if all(routed) else _size(text, "intermediate_size"),
        formats=read_formats(scheme, typical),
        gated_mlp=bool(text.get("gated_mlp", text.get("hidden_act") not in _UNGATED)),
        output_gate=bool(text.get("attn_output_gate", "linear_attention" in types)),
        tied_embeddings=bool(text.get("tie_word_embeddings")),
        draft_layers=_size(text, "num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules", default=0),
        window_layers=window_layers,
        window=_size(text, "sliding_window") if window_layers else 0,
        latent=_latent(text),
        indexer=_indexer(text, len(full)),
        linear=_linear(text, layers - len(full)),
        experts=experts,
    )


def _size(config: Config, *keys: str, default: int | None = None) -> int:
    """The first of `keys` that is set."""
    for key in keys:
        value = config.get(key)
        if value is None or value == 0:
            continue
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, int) or not 0 < value < 2**31:
            raise ValueError(f"`{key}` must be a positive whole number, not {value!r:.40}")
        return value
    if default is None:
        raise ValueError(f"it has no `{keys[0]}`; add it, or use the `config.json` of a decoder-only language model")
    return default


def _middle(layers: list[int]) -> int:
    return layers[len(layers) // 2] if layers else 0


def _layer_types(config: Config, layers: int) -> list[str]:
    if 0 in (config.get("attn_type_list") or []):
        raise ValueError("it has lightning attention (`attn_type_list`), which Sweeper cannot price")
    if types := config.get("layer_types"):
        if unknown := set(types) - _LAYER_TYPES:
            raise ValueError(f"it has `{min(unknown)}` layers, which Sweeper cannot price")
        if len(types) < layers:
            raise ValueError(f"`layer_types` lists {len(types)} of its {layers} layers")
        return list(types[:layers])
    if period := _size(config, "full_attention_interval", default=0):
        return ["linear_attention" if (layer + 1) % period else "full_attention" for layer in range(layers)]
    if not config.get("sliding_window") or config.get("use_sliding_window") is False:
        return ["full_attention"] * layers
    period = _size(config, "sliding_window_pattern", default=layers + 1)
    first = _size(config, "max_window_layers", default=0)
    return ["sliding_attention" if (n + 1) % period and n >= first else "full_attention" for n in range(layers)]


def _expert_count(config: Config) -> int:
    return _size(config, "n_routed_experts", "num_experts", "num_local_experts", "moe_num_experts", default=0)


def _routed_layers(config: Config, layers: int) -> list[bool]:
    if _expert_count(config) < 2:
        if any(
            re.search("num_experts|n_experts|expert_num", key) and config[key] not in (None, 0, 1) for key in config
        ):
            raise ValueError("it has experts, but no `num_experts` or `n_routed_experts` that counts them")
        return [False] * layers
    if isinstance(kinds := config.get("mlp_layer_types") or config.get("moe_layer_freq"), list):
        return [kind in ("sparse", 1) for kind in kinds[:layers]] + [True] * (layers - len(kinds))
    first = _size(config, "first_k_dense_replace", "moe_layer_start_index", default=0)
    period = _size(config, "decoder_sparse_step", default=1)
    frequency = _size(config, "moe_layer_freq", default=1)
    dense = config.get("mlp_only_layers") or []
    return [n >= first and (n + 1) % period == 0 and n % frequency == 0 and n not in dense for n in range(layers)]


def _experts(config: Config, layers: int) -> Experts | None:
    if not layers:
        return None
    routed, top_k = _expert_count(config), _size(config, "num_experts_per_tok", "experts_per_token", "moe_k")
    if top_k > routed:
        raise ValueError(f"`num_experts_per_tok` is {top_k}, more than its {routed} experts")
    width = _size(config, "moe_intermediate_size", "intermediate_size")
    shared = width * _size(config, "n_shared_experts", "num_shared_experts", "moe_num_shared_experts", default=0)
    shared = _size(config, "shared_expert_intermediate_size", "shared_intermediate_size", default=shared)
    return Experts(layers, routed, top_k, width, shared)


def _latent(config: Config) -> Latent | None:
    if not config.get("kv_lora_rank"):
        return None
    sizes = (_size(config, key) for key in ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    return Latent(_size(config, "q_lora_rank", default=0), *sizes)


def _indexer(config: Config, layers: int) -> Indexer | None:
    if not config.get("index_topk"):
        return None
    if not config.get("kv_lora_rank"):
        raise ValueError("it has an indexer without latent attention (`index_topk`), which Sweeper cannot price")
    shared = list(config.get("indexer_types") or []).count("shared")
    return Indexer(layers - shared, *(_size(config, key) for key in ("index_n_heads", "index_head_dim", "index_topk")))


def _linear(config: Config, layers: int) -> Linear | None:
    keys = ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim")
    return Linear(layers, *(_size(config, f"linear_{key}") for key in keys)) if layers else None
