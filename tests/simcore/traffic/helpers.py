import json

from simcore.config import validate
from simcore.config.traffic import Traffic
from simcore.traffic import build_traffic

TIMED = {"type": "trace_timestamps"}


def build(source, load, stop=None, block_size=16, capacity_tokens=128_000):
    traffic = validate(Traffic, {"source": source, "load": load, "stop": stop})
    return build_traffic(traffic, block_size=block_size, capacity_tokens=capacity_tokens)


def write(folder, content, name="trace"):
    """`content` is JSON rows, text or bytes."""
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    path = folder / f"{name}{len(list(folder.iterdir()))}"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def read(folder, content, load=TIMED, stop=None, **source):
    return build({"type": "trace", "paths": [write(folder, content)], **source}, load, stop)


def row(timestamp, input_length, hash_ids, output_length=3, **more):
    fields = {
        "timestamp": timestamp,
        "input_length": input_length,
        "output_length": output_length,
        "hash_ids": hash_ids,
    }
    return {key: value for key, value in (fields | more).items() if value is not None}


def waits(workload):
    """(request, the one that it waits for, delay, on dispatch), sorted."""
    return sorted(
        (one.request, awaited, one.delay_ms, one.on_dispatch)
        for awaited, dependents in workload.dependents.items()
        for one in dependents
    )


def tokens(workload, request):
    """Every token of a request, prompt and output, as the prefix tree defines it."""
    total = workload.input_tokens[request] + workload.output_tokens[request]
    owners = [("own", request)] * total
    prefixes = workload.prefixes
    segment = prefixes.leaf[request] if prefixes else -1
    while segment >= 0:
        covered = min(prefixes.end[segment], total)
        owners[:covered] = [("segment", segment)] * covered
        segment = prefixes.parent[segment]
    return owners


def common(one, other):
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def shared_tokens(workload, one, other):
    return common(tokens(workload, one), tokens(workload, other))
