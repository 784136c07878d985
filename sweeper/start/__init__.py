"""Helps to write a YAML file: a first search, its JSON Schema and the reference of its keys."""
