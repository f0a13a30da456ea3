"""The checks of the repair loop.

Each returns `Feedback`, or None if the plan may go on. One named `require_...` raises instead,
since no other plan could do better.
"""
