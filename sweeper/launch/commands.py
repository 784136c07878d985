"""The engine's own launch command for each role, and the router that goes in front of several workers."""

from simcore.config import Deployment, dump_yaml
from sweeper.launch.engines import CHECKED, NAMES, SGLANG_BOOTSTRAP_PORT, sglang_flags, trtllm_options, vllm_flags
from sweeper.launch.pools import Pool, describe, model_argument, notes, resolve_pools
from sweeper.launch.shell import Flag, Variable, command, comment, write_file

PORT = 8000
_FIRST_WORKER_PORT = 8100
_NEAREST_POLICY = {"round_robin": "round_robin", "least_loaded": "power_of_two", "kv_router": "cache_aware"}
_RANK, _HEAD = Variable("NODE_RANK"), Variable("HEAD_ADDRESS")


def launch_commands(deployment: Deployment, gpus_per_host: int | None = None) -> str:
    pools = resolve_pools(deployment.engine, gpus_per_host)
    engine = pools[0].engine
    routed = sum(pool.replicas for pool in pools) > 1
    heading = (
        f"{engine.model} on {NAMES[engine.backend]}, {engine.gpus} GPU{'s' * (engine.gpus > 1)} in all. Simulated with "
        f"version {engine.backend_version or 'unset'}; flags checked against {CHECKED[engine.backend]}."
    )
    extra = notes(pools)
    if deployment.router.policy != "round_robin":
        extra.append(
            f"Note: `router.policy: {deployment.router.policy}` is Dynamo's; `--format dynamo` starts that router."
        )
    blocks = [comment(heading, *extra)]
    ports, first = [], _FIRST_WORKER_PORT if routed else PORT
    for pool in pools:
        ports.append(range(first, first + pool.replicas))
        first += pool.replicas
        blocks.append(f"{comment(describe(pool), *_placement(pool, ports[-1], routed))}\n{_server(pool, ports[-1][0])}")
    if routed:
        blocks.append(_router(deployment, [[f"localhost:{port}" for port in pool] for pool in ports]))
    return "\n\n".join(blocks) + "\n"


def _server(pool: Pool, port: int) -> str:
    model, hosts = model_argument(pool.engine), pool.hosts
    several: list[Flag] = [("--nnodes", hosts), ("--node-rank", _RANK)]
    if pool.engine.backend == "vllm":
        spread = [*several, ("--master-addr", _HEAD)] if hosts > 1 else []
        return command(("vllm", "serve", model), [("--port", port), *vllm_flags(pool), *spread])
    if pool.engine.backend == "sglang":
        spread = [*several, ("--dist-init-addr", _HEAD)] if hosts > 1 else []
        flags = [("--model-path", model), ("--port", port), *sglang_flags(pool), *spread]
        return command(("python3", "-m", "sglang.launch_server"), flags)
    file = f"trtllm-{pool.role}.yaml"
    launcher = ("trtllm-llmapi-launch",) if hosts > 1 else ()
    serve = command((*launcher, "trtllm-serve", model), [("--port", port), ("--config", file)])
    return f"{write_file(file, dump_yaml(trtllm_options(pool)))}\n{serve}"


def _placement(pool: Pool, ports: range, routed: bool) -> list[str]:
    backend, advice = pool.engine.backend, []
    if pool.replicas > 1:
        advice.append(
            f"Run this once for each, on its own GPUs (CUDA_VISIBLE_DEVICES) and port, {ports[0]} to {ports[-1]}."
        )
    elif routed:
        advice.append("Run this in a shell of its own, on its own GPUs (CUDA_VISIBLE_DEVICES).")
    if pool.role != "aggregated" and backend == "vllm":
        advice.append(
            "Give each worker its own VLLM_NIXL_SIDE_CHANNEL_PORT, attention_data apart, and across hosts set "
            "VLLM_NIXL_SIDE_CHANNEL_HOST to its address."
        )
    if pool.role == "prefill" and backend == "sglang" and pool.replicas > 1:
        advice.append("Workers on one host each need their own bootstrap port, here and in the router's flags.")
    if pool.hosts > 1:
        ranked = f"run it on each with NODE_RANK from 0 to {pool.hosts - 1}, and with HEAD_ADDRESS"
        how = {
            "vllm": f"{ranked} as host 0's address. Add --headless on all but host 0.",
            "sglang": f"{ranked} as host 0's address:port.",
            "trtllm": f"start it under srun or mpirun, with {pool.shape.gpus} tasks.",
        }
        advice.append(f"A worker spans {pool.hosts} hosts of {pool.shape.gpus // pool.hosts} GPUs: {how[backend]}")
    return advice


def _router(deployment: Deployment, addresses: list[list[str]]) -> str:
    """`addresses` are those of each role's workers."""
    backend, split = deployment.engine.backend, len(addresses) > 1
    heading = "router: where a worker is on another host, start it with --host 0.0.0.0 and put its address here."
    if backend == "trtllm" and not split:
        return comment("router: put a round-robin HTTP load balancer in front of these, or use `--format dynamo`.")
    if backend == "trtllm":
        context, generation = ({"num_instances": len(urls), "urls": urls} for urls in addresses)
        front = {"hostname": "localhost", "port": PORT, "backend": "pytorch"}
        config = dump_yaml({**front, "context_servers": context, "generation_servers": generation})
        file = "trtllm-router.yaml"
        serve = command(("trtllm-serve", "disaggregated", "-c", file), [])
        return "\n".join([comment(heading), write_file(file, config), serve])
    urls = [[f"http://{address}" for address in role] for role in addresses]
    flags: list[Flag] = [("--port", PORT), ("--policy", _NEAREST_POLICY[deployment.router.policy])]
    if split:
        bootstrap = (SGLANG_BOOTSTRAP_PORT,) if backend == "sglang" else ()
        flags.append(("--vllm-pd-disaggregation" if backend == "vllm" else "--pd-disaggregation",))
        flags += [("--prefill", url, *bootstrap) for url in urls[0]]
        flags += [("--decode", url) for url in urls[1]]
    else:
        flags.append(("--worker-urls", *urls[0]))
    program = ("vllm-router",) if backend == "vllm" else ("python3", "-m", "sglang_router.launch_router")
    return f"{comment(heading, f'It is in the Python package {backend}-router.')}\n{command(program, flags)}"
