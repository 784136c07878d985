"""Errors that are the user's to fix. The command line prints their message alone and exits with their code."""


class SweeperError(Exception):
    """A run-time failure."""

    exit_code = 1


class ConfigError(SweeperError):
    """A usage, YAML, schema, override or output-folder error."""

    exit_code = 2


class TraceError(SweeperError):
    """A trace is missing, malformed or ambiguous."""


class CatalogError(SweeperError):
    """A model, hardware id or backend version is unknown, or an architecture cannot be priced."""


class IllegalShapeError(SweeperError):
    """The model or the engine does not allow this parallel shape."""


class DoesNotFitError(SweeperError):
    """The weights leave no room for a KV cache."""


class PerfDataNotAvailableError(SweeperError):
    """No measurement covers this identity or step, and nothing may stand in."""
