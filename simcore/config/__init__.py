"""The one schema of a deployment, and how YAML becomes one."""
