"""Where a role's step times come from, and the model's precisions."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from simcore.config.base import NonNegative, Searchable, Section

ForwardModel = Literal["op_level", "fpm"]


class Precisions(Section):
    """Overrides of the checkpoint's formats. Under a role's `timing` they win over the engine's."""

    gemm_quant_mode: Annotated[str | None, Searchable()] = None
    """Weight format of the dense layers."""
    moe_quant_mode: Annotated[str | None, Searchable()] = None
    """Weight format of the routed experts."""
    kvcache_quant_mode: Annotated[str | None, Searchable()] = None
    """Format of the KV cache."""
    fmha_quant_mode: str | None = None
    """Format in which attention is computed."""
    comm_quant_mode: str | None = None
    """Format of the collectives."""


class Timing(Precisions):
    type: Literal["default", "fixed", "polynomial"] = "default"
    """`default` uses measurements; the other two need no data."""
    forward_model: ForwardModel = "op_level"
    """Measured kernels or measured whole forward passes. Inherits `engine.forward_model` under `type: default`."""
    prefill_ms: NonNegative | None = None
    """`fixed` only: the cost of a step that computes prompt tokens."""
    decode_ms: NonNegative | None = None
    """`fixed` only: the cost of a step that decodes, at least 1 ms. A mixed step costs both."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.forward_model == "fpm" and self.type != "default":
            raise ValueError(f"`forward_model: fpm` needs `type: default`, not `{self.type}`; change one of them")
        given = [self.prefill_ms is not None, self.decode_ms is not None]
        if self.type == "fixed" and not all(given):
            raise ValueError("`type: fixed` needs both `prefill_ms` and `decode_ms`")
        if self.type != "fixed" and any(given):
            raise ValueError("`prefill_ms` and `decode_ms` need `type: fixed`; set it, or remove them")
        return self


class Estimator(Precisions):
    """The keys of `engine` that say what is served on what, and how it is priced."""

    model: str
    """A bundled model's Hugging Face id."""
    hardware: Annotated[str, Searchable()]
    """A GPU's id, such as `h200_sxm`."""
    backend_version: str | None = None
    """The engine version whose measurements are used. Unset takes the newest that has them."""
    forward_model: ForwardModel = "op_level"
    """The forward model of each role that does not name its own."""
