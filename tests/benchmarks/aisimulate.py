"""Runs AISimulate as a black box, from an environment of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILD = "aisimulate==0.13.0.dev202610270000000085"


def add_environment_option(parser):
    default = Path(__file__).parents[2] / "build/aisimulate"
    parser.add_argument("--aisimulate", type=Path, default=default, help="its environment, made if it is missing")


def install(environment):
    command = environment.resolve() / "bin/aisimulate"
    if not command.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/python", "-m", "pip", "install", "-q", BUILD], check=True)
    return command


def run(command, verb, config, *flags, timeout=1800):
    """Runs either tool from the file's folder. Returns the seconds taken, and its JSON report or None if it failed."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        environment = {**os.environ, "HF_HUB_OFFLINE": "1", "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
        started = time.perf_counter()
        process = subprocess.Popen(
            [*command, verb, "-c", config.name, "--output-dir", output, *flags],
            cwd=config.parent,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            return timeout, None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        seconds = time.perf_counter() - started
        report = output / ("prediction.json" if verb == "predict" else "recommendation.json")
        return seconds, json.loads(report.read_text()) if process.returncode == 0 else None
