"""Runs the command after `--`, and sees what it fails to load."""
