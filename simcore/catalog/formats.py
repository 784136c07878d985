"""Number formats: their sizes, and which one each part of a checkpoint is stored in."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

# Scales are included: one FP8 for 16 values in NVFP4, one byte for 32 in MXFP4, one BF16 for 32 in INT4.
BYTES = {"bfloat16": 2.0, "fp8": 1.0, "fp8_block": 1.0, "nvfp4": 0.5625, "mxfp4": 0.53125, "int4_wo": 0.5625}
SYNONYMS = {"float16": "bfloat16", "fp8_static": "fp8", "w4a16_mxfp4": "mxfp4", "w4a8_mxfp4_mxfp8": "mxfp4"}

_ALGORITHMS = {
    "FP8": "fp8",
    "FP8_PER_CHANNEL_PER_TOKEN": "fp8",
    "FP8_PB_WO": "fp8_block",
    "FP8_BLOCK_SCALES": "fp8_block",
    "MXFP8": "fp8_block",
    "NVFP4": "nvfp4",
    "NVFP4_AWQ": "nvfp4",
    "MXFP4": "mxfp4",
    "W4A16_NVFP4": "int4_wo",
    "W4A16_AWQ": "int4_wo",
    "W4A8_AWQ": "int4_wo",
}
# For each field of Formats, the names that one of its matrices has in the checkpoints of different families.
_MODULES = {
    "attention": ("self_attn.q_proj", "self_attn.q_b_proj"),
    "attention_output": ("self_attn.o_proj",),
    "linear": ("linear_attn.out_proj",),
    "dense": ("mlp.down_proj", "feed_forward.down_proj"),
    "shared": ("mlp.shared_experts.down_proj", "mlp.shared_expert.down_proj"),
    "experts": ("mlp.experts", "mlp.experts.0.down_proj", "block_sparse_moe.experts"),
}


class Formats(NamedTuple):
    attention: str = "bfloat16"
    attention_output: str = "bfloat16"
    linear: str = "bfloat16"
    dense: str = "bfloat16"
    shared: str = "bfloat16"
    experts: str = "bfloat16"
    kv: str = "bfloat16"
    declared: str = "bfloat16"  # what the checkpoint calls itself, whatever layers it leaves out

    def overridden(self, gemm: str | None, moe: str | None, kv: str | None) -> "Formats":
        """Naming the checkpoint's own format keeps the layers that it leaves in BF16."""
        gemm, moe, kv = (name and SYNONYMS.get(name, name) for name in (gemm, moe, kv))
        formats = self._replace(experts=moe or self.experts, kv=kv or self.kv)
        if not gemm or gemm == self.declared:
            return formats
        return Formats(gemm, gemm, gemm, gemm, gemm, formats.experts, formats.kv, gemm)


def read_formats(quantization: Mapping[str, Any], layer_of: Mapping[str, int]) -> Formats:
    """From a `quantization_config` or an `hf_quant_config.json`. `layer_of` names a layer that has each part."""
    if not quantization:
        return Formats()
    by_module = {_bare(name): entry for name, entry in (quantization.get("quantized_layers") or {}).items()}
    declared = "bfloat16" if by_module else _declared(quantization)
    keys = ("exclude_modules", "ignore", "modules_to_not_convert", "ignored_layers")
    skipped = [pattern for key in keys for pattern in quantization.get(key) or []]
    formats = {}
    for part, modules in _MODULES.items():
        names = [f"layers.{layer_of[part]}.{module}" for module in modules]
        if listed := [by_module[name] for name in names if name in by_module]:
            formats[part] = _declared(listed[0])
        else:
            is_skipped = any(_matches(name, pattern) for name in names for pattern in skipped)
            formats[part] = "bfloat16" if is_skipped else declared
    kv = quantization.get("kv_cache_quant_algo") or quantization.get("kv_cache_scheme")
    return Formats(**formats, kv="fp8" if kv else "bfloat16", declared=formats["experts"] if by_module else declared)


def _declared(quantization: Mapping[str, Any]) -> str:
    method, algorithm = quantization.get("quant_method"), quantization.get("quant_algo")
    if algorithm in _ALGORITHMS:
        return _ALGORITHMS[algorithm]
    if method in ("fp8", "fbgemm_fp8"):
        return "fp8_block" if quantization.get("weight_block_size") else "fp8"
    if method == "mxfp4":
        return "mxfp4"
    if method in ("awq", "gptq", "auto-round") and quantization.get("bits", 4) == 4:
        return "int4_wo"
    for group in (quantization.get("config_groups") or {}).values():
        weights = group.get("weights") or {}
        kind = weights.get("type"), weights.get("num_bits")
        if kind == ("float", 8):
            return "fp8_block" if weights.get("block_structure") else "fp8"
        if kind == ("float", 4):
            return "mxfp4" if weights.get("group_size") == 32 else "nvfp4"
        if kind == ("int", 4):
            return "int4_wo"
    raise ValueError(f"its quantization, `{algorithm or method}`, is none of FP8, NVFP4, MXFP4 and INT4")


def _bare(name: str) -> str:
    return re.sub(r"^((language_)?model\.)+", "", name)


def _matches(name: str, pattern: str) -> bool:
    if pattern.startswith("re:"):
        return re.match(pattern[3:], f"model.{name}") is not None
    pattern = _bare(pattern)
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*") or f".{pattern}." in f"{name}."
