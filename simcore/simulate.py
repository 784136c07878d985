"""Replays built traffic through planned roles."""

import time
from collections.abc import Iterator, Mapping
from functools import partial

from simcore.config import Deployment
from simcore.config.base import Role
from simcore.config.engine import Engine, KvTransfer
from simcore.config.router import Router
from simcore.metrics.journeys import request_rows
from simcore.metrics.prediction import Prediction
from simcore.metrics.requests import Requests
from simcore.metrics.summary import request_warnings, summarize
from simcore.metrics.utilization import bottleneck, utilization
from simcore.replay.cluster import replay
from simcore.replay.records import Usage
from simcore.replay.spec import ClusterSpec, PoolSpec
from simcore.timing.plan import RolePlan
from simcore.timing.roles import is_op_level
from simcore.traffic import BuiltTraffic


def simulate(
    deployment: Deployment, plans: Mapping[Role, RolePlan], traffic: BuiltTraffic, capture: bool = False
) -> Prediction:
    started = time.perf_counter()
    spec = cluster_spec(deployment, plans)
    records = replay(spec, traffic.workload, capture)
    requests = Requests.of(traffic.workload, records)
    metrics = summarize(deployment, requests, records)
    pools = {pool.role: utilization(pool, records.usage[pool.role], records.span_ms) for pool in spec.pools}
    warnings = [
        *request_warnings(metrics, records),
        *traffic.warnings,
        *(warning for plan in plans.values() for warning in plan.warnings),
        *_spread_warnings(records.usage),
        *_idle_settings(deployment),
    ]
    return Prediction(
        deployment=deployment,
        metrics=metrics,
        warnings=list(dict.fromkeys(warnings)),
        bottleneck=bottleneck(pools),
        wall_time_ms=1000 * (time.perf_counter() - started),
        sections={
            **traffic.report,
            "utilization": pools,
            "memory": {role: plan.memory for role, plan in plans.items()},
            "performance_model_metadata": {role: plan.metadata for role, plan in plans.items()},
        },
        requests=requests,
        timeline={pool.role: _timeline(pool, records.usage[pool.role]) for pool in spec.pools if capture},
        _rows=partial(request_rows, traffic, requests, records) if capture else None,
    )


def cluster_spec(deployment: Deployment, plans: Mapping[Role, RolePlan]) -> ClusterSpec:
    engine, router = deployment.engine, deployment.router
    transfer = engine.kv_transfer or KvTransfer()
    transfer_ms_per_token = 0.0
    if transfer.bandwidth_gb_per_second:
        size = transfer.bytes_per_token
        size = plans["prefill"].transfer_bytes_per_token if size == "auto" else size
        transfer_ms_per_token = size / (transfer.bandwidth_gb_per_second * 1e6)
    return ClusterSpec(
        [_pool_spec(engine, role, plans[role]) for role in engine.roles],
        router=router.policy,
        overlap_score_credit=router.overlap_score_credit,
        prefill_load_scale=router.prefill_load_scale,
        temperature=router.temperature,
        transfer_ms_per_token=transfer_ms_per_token,
        transfer_full_prompt=transfer.timing_mode == "full_prompt",
        transfer_contention=transfer.contention,
        tokenizers=engine.tokenization.workers,
        tokenize_ms=engine.tokenization.base_ms,
        tokenize_ms_per_token=engine.tokenization.per_input_token_us / 1000,
        mean_accepted=engine.nextn_accepted or 0.0,
        acceptance_rates=engine.speculation.acceptance_rates if engine.speculation else None,
        acceptance_seed=engine.speculation.seed if engine.speculation else 0,
    )


def _pool_spec(engine: Engine, role: Role, plan: RolePlan) -> PoolSpec:
    worker = engine.roles[role]
    shape, scheduler = worker.parallelism, worker.scheduler
    return PoolSpec(
        role=role,
        backend=engine.backend,
        cost=plan.cost,
        replicas=shape.replicas,
        ranks=shape.attention_data,
        stages=shape.pipeline,
        max_batched_tokens=scheduler.max_batched_tokens,
        max_sequences=scheduler.max_sequences,
        chunked_prefill=engine.enable_chunked_prefill is not False,
        prefill_schedule_interval=scheduler.prefill_schedule_interval,
        prefill_decode_interval=scheduler.prefill_decode_interval,
        spread_bursts=scheduler.spread_bursts,
        kv_blocks=plan.kv_blocks,
        block_size=worker.kv_cache.block_size,
        request_blocks=plan.request_blocks,
        prefix_caching=worker.kv_cache.prefix_caching,
        context_length=plan.context_length,
        drafts=engine.drafts,
    )


def _timeline(spec: PoolSpec, usage: Usage) -> dict[str, list[float]]:
    blocks = spec.kv_blocks * spec.replicas * spec.ranks
    return {
        "time_ms": [sample[0] for sample in usage.samples],
        "waiting": [sample[1] for sample in usage.samples],
        "running": [sample[2] for sample in usage.samples],
        "kv_use": [sample[3] / blocks for sample in usage.samples],
    }


def _spread_warnings(usages: Mapping[str, Usage]) -> Iterator[str]:
    for role, usage in usages.items():
        # An opening burst alone stays below this share.
        if usage.spread > 0.25 * usage.prefill_steps:
            yield (
                f"the {role} workers took bursts of prompts over several steps, as the measured servers did, and left "
                "part of `max_batched_tokens` unused; `scheduler.spread_bursts: false` gives the TTFT with full steps"
            )


def _idle_settings(deployment: Deployment) -> Iterator[str]:
    """Names the settings that cannot change this replay."""
    engine = deployment.engine
    for role, worker in engine.roles.items():
        if worker.startup_seconds:
            yield f"`engine.workers.{role}.startup_seconds` has no effect: every worker is up when the replay starts"
        for key, default in (("prefill_schedule_interval", 1), ("prefill_decode_interval", 0)):
            if role != "aggregated" and getattr(worker.scheduler, key) != default:
                yield f"`engine.workers.{role}.scheduler.{key}` has no effect: only aggregated workers mix the phases"
        if not worker.scheduler.spread_bursts and not is_op_level(engine, role):
            yield f"`engine.workers.{role}.scheduler.spread_bursts` has no effect: only `op_level` spreads bursts"
        if worker.scheduler.prefill_schedule_interval > 1 and worker.parallelism.attention_data == 1:
            yield f"`engine.workers.{role}.scheduler.prefill_schedule_interval` has no effect without `attention_data`"
    caching = any(worker.kv_cache.prefix_caching for worker in engine.roles.values())
    if getattr(deployment.traffic.source, "cached_prefix_tokens", 0) and not caching:
        yield "`traffic.source.cached_prefix_tokens` has no effect: `kv_cache.prefix_caching` is off"
    if deployment.router.policy != "kv_router":
        for key, setting in Router.model_fields.items():
            if key != "policy" and getattr(deployment.router, key) != setting.default:
                yield f"`router.{key}` has no effect without `policy: kv_router`"
    if engine.kv_transfer and not engine.kv_transfer.bandwidth_gb_per_second:
        for key, setting in KvTransfer.model_fields.items():
            if getattr(engine.kv_transfer, key) != setting.default:
                yield f"`engine.kv_transfer.{key}` has no effect: without `bandwidth_gb_per_second` transfers are free"
    tokenization = engine.tokenization
    if tokenization.workers > 1 and not (tokenization.base_ms or tokenization.per_input_token_us):
        yield "`engine.tokenization.workers` has no effect without `base_ms` or `per_input_token_us`"
