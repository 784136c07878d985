"""Turns a simulated deployment into what starts it and what measures it."""

from sweeper.launch.benchmark import benchmark_command
from sweeper.launch.commands import launch_commands
from sweeper.launch.dynamo import dynamo_manifest

__all__ = ["benchmark_command", "dynamo_manifest", "launch_commands"]
