"""Names the timing settings that change nothing, and the figures that rest on less than usual."""

from collections.abc import Iterator

from simcore.catalog.hardware import measured_twin
from simcore.config.base import Role
from simcore.config.engine import Engine
from simcore.config.timing import Precisions
from simcore.timing.parts import Deployed

# A window layer is billed its whole window from a request's start, which is fair for short windows alone.
SHORT_WINDOW = 1024


def setting_warnings(engine: Engine, role: Role) -> Iterator[str]:
    timing, path = engine.roles[role].timing, f"engine.workers.{role}.timing"
    timings = [worker.timing for worker in engine.roles.values()]
    sections: dict[str, Precisions] = {"engine": engine, path: timing}
    for where, section in sections.items():
        if section.attention_backend:
            yield f"`{where}.attention_backend` has no effect: the engine's default attention kernels are priced"
    if engine.moe_backend:
        yield "`engine.moe_backend` has no effect: the engine's default expert kernels are priced"
    if engine.enable_eplb:
        yield "`engine.enable_eplb` has no effect: expert imbalance is that of the measured deployments"
    if timing.fpm_parquet_path and timing.forward_model != "fpm":
        yield f"`{path}.fpm_parquet_path` has no effect without `forward_model: fpm`"
    if engine.systems_paths and all(one.forward_model != "fpm" for one in timings):
        yield "`engine.systems_paths` has no effect: it holds FPM cells, and no role has `forward_model: fpm`"
    if timing.type != "default":
        sized = engine.roles[role].kv_cache.capacity.type == "default"
        for key in ("fmha", "comm") if sized else ("fmha", "comm", "gemm", "moe"):
            for where, section in sections.items():
                if getattr(section, f"{key}_quant_mode"):
                    yield f"`{where}.{key}_quant_mode` has no effect on the {role} role, whose timing is {timing.type}"


def op_level_warnings(engine: Engine, deployed: Deployed) -> Iterator[str]:
    model, card, shape, role = deployed.model, deployed.card, deployed.shape, deployed.role
    twin = measured_twin(card)
    if twin is not card:
        yield f"{card.name} is uncalibrated: its times scale {twin.name}'s kernel timings by the two datasheets"
    version = twin.versions[engine.backend]
    if engine.backend_version not in (None, version):
        yield (
            f"`engine.backend_version`: {engine.backend} {engine.backend_version} has no kernel tables, so op_level "
            f"uses those of {version}"
        )
    narrow = {"fp8": card.fp8_flops, "fp8_block": card.fp8_flops, "nvfp4": card.fp4_flops}
    for format in dict.fromkeys((model.formats.declared, model.formats.experts)):
        if not narrow.get(format, True):
            yield f"{card.name} cannot compute in {format}, so those weights are priced as widened to BF16"
    if not model.is_moe:
        if shape.moe_tensor * shape.moe_expert > 1:
            yield f"`engine.workers.{role}.parallelism`: `moe_tensor` and `moe_expert` have no effect on a dense model"
        if engine.moe_quant_mode or engine.roles[role].timing.moe_quant_mode:
            yield "`moe_quant_mode` has no effect on a dense model"
    if deployed.drafting and not model.draft_layers:
        yield f"`engine.nextn`: {engine.model} has no draft layer of its own; one like its other layers is priced"
    if engine.context_length != "max":
        if engine.context_length > model.max_context:
            yield f"`engine.context_length` is beyond the {model.max_context:,} tokens that the model was built for"
        if SHORT_WINDOW < model.window < engine.context_length:
            yield (
                f"every request is billed the KV of a whole {model.window:,}-token window; if requests are shorter "
                f"than that, lower `engine.context_length` to it"
            )
