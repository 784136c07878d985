"""Writes the one file that a command's `--output` names."""

import os
from collections.abc import Iterable
from pathlib import Path

from simcore.errors import ConfigError


def require_room(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Asked before the work, so that none is done in vain."""
    if not os.path.lexists(path):
        return
    if not path.is_file():
        raise ConfigError(f"--output: {path} is not a file; name one")
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise ConfigError(f"--output: {path} is an input of this command; choose another file")
    if not overwrite:
        raise ConfigError(f"{path} exists; pass --overwrite to replace it, or choose another --output")


def save(path: Path, text: str) -> None:
    """The file takes its name only when it is whole."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}; choose another --output") from None
