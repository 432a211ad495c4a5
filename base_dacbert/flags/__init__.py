"""Checks on flags, and flags in YAML files."""
