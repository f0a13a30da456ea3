"""Repairs a target. `engine.py` has the loop, and the other modules are its steps."""
