"""Fetches a model's config from the Hugging Face hub, once, under that hub's own environment variables."""

import json
import os
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

TIMEOUT_SECONDS = 15


class HubError(Exception):
    pass


def fetch(model_id: str, names: tuple[str, ...], max_bytes: int) -> bytes:
    """A JSON list of those of the model's JSON files that exist. The first must."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    kept = home / "sweeper" / "models-v1" / f"{model_id}.json"
    if kept.is_file():
        return kept.read_bytes()
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "TRUE", "YES", "ON"):
        raise HubError("HF_HUB_OFFLINE forbids fetching it")
    first = _download(model_id, names[0], max_bytes)
    if first is None:
        raise HubError("the hub has no such model")
    others = (_download(model_id, name, max_bytes) for name in names[1:])
    content = json.dumps([first, *filter(None, others)]).encode()
    kept.parent.mkdir(parents=True, exist_ok=True)
    staged = kept.with_suffix(f".{os.getpid()}")
    staged.write_bytes(content)
    staged.replace(kept)
    return content


def _download(model_id: str, name: str, max_bytes: int) -> dict[str, Any] | None:
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    try:
        request = Request(f"{endpoint}/{model_id}/resolve/main/{name}")
        if token := os.environ.get("HF_TOKEN"):
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            content: bytes = response.read(max_bytes)
    except HTTPError as refusal:
        refusal.close()
        if refusal.code == 404:
            return None
        hint = " (a gated or private model needs HF_TOKEN)" if refusal.code in (401, 403) else ""
        raise HubError(f"the hub answered {refusal.code}{hint}") from None
    except (OSError, HTTPException, ValueError) as problem:
        raise HubError(f"{endpoint} cannot be reached ({getattr(problem, 'reason', problem)})") from None
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(content), dict):
            return parsed
    raise HubError(f"the hub's {name} is not a JSON object")
