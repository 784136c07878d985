"""The one schema of a deployment, and how YAML becomes one."""

from simcore.config.deployment import Deployment
from simcore.config.loading import as_mapping, load_deployment, read_yaml
from simcore.config.messages import validate
from simcore.config.yaml_text import dump_yaml

__all__ = ["Deployment", "as_mapping", "dump_yaml", "load_deployment", "read_yaml", "validate"]
