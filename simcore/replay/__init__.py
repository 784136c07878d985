"""The replay: events, schedulers, KV pool and router. It imports no other folder.

mypyc compiles every module here but this one, which makes sure that an edit never runs against a stale binary.
"""

import hashlib
import os
import sys
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path

STAMP = "compiled.sha256"


def source_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for source in sorted(folder.glob("*.py")):
        digest.update(source.name.encode() + source.read_bytes())
    return digest.hexdigest()


def let_signals_in() -> None:
    """Compiled loops never look for Ctrl-C or yield to other threads. Entering any interpreted function does both."""


def _choose_binaries() -> bool:
    """Uses the binaries if they were built from these sources, and otherwise hides them from the importer."""
    folder = Path(__file__).parent
    stamp = folder / STAMP
    if not os.environ.get("SWEEPER_INTERPRETED"):
        if stamp.is_file() and stamp.read_text() == source_hash(folder):
            return True
        print(
            "notice: simcore/replay is not compiled from these sources, so it runs interpreted: same results, "
            "slower. Reinstall with a C compiler to fix that.",
            file=sys.stderr,
        )
    for entry in __path__:
        sys.path_importer_cache[entry] = FileFinder(entry, (SourceFileLoader, SOURCE_SUFFIXES))
    return False


# setup.py runs this file for the hash alone.
COMPILED = __name__ == "simcore.replay" and _choose_binaries()
