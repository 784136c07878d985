"""Compiles simcore/replay with mypyc. Everything else about the package is in pyproject.toml."""

import runpy
import sys
from pathlib import Path

from mypyc.build import mypycify
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

REPLAY = Path("simcore/replay")
LOADER = runpy.run_path(str(REPLAY / "__init__.py"), run_name="setup")


class BuildReplay(build_ext):
    """Leaves either binaries that match the sources, with their hash, or no binaries at all."""

    def run(self):
        target = REPLAY if self.inplace or self.editable_mode else Path(self.build_lib, REPLAY)
        self.discard(target)
        self.force = True
        try:
            super().run()
        except (BaseError, CCompilerError) as error:
            print(f"simcore/replay was not compiled, and will run interpreted: {error}", file=sys.stderr)
            self.discard(target)
            self.extensions = []
        else:
            (target / LOADER["STAMP"]).write_text(LOADER["source_hash"](REPLAY))

    @staticmethod
    def discard(folder):
        for pattern in ("*.so", "*.pyd", LOADER["STAMP"]):
            for file in folder.glob(pattern):
                file.unlink()


sources = sorted(path.as_posix() for path in REPLAY.glob("*.py") if path.name != "__init__.py")
# The build environment has none of the dependencies that the packages' __init__ files import.
flags = ["--config-file=", "--strict", "--follow-imports=skip"]
extensions = mypycify([*flags, *sources], group_name="simcore.replay.core", debug_level="0")
if sys.platform != "win32":
    for extension in extensions:
        # A fused multiply-add rounds differently from the interpreter, and both must give the same results.
        # Hidden symbols cannot be interposed, which lets the compiler inline the core's many small methods.
        extension.extra_compile_args = [*extension.extra_compile_args, "-ffp-contract=off", "-fvisibility=hidden"]
setup(ext_modules=extensions, cmdclass={"build_ext": BuildReplay})
