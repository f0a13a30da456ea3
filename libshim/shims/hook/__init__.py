"""Code that runs in the target's Python, which may be 3.6: the standard library only.

`startup` is installed in site-packages, and what it runs in each generation, so that a fix outlives
libshim: `shims/hook_files.py` says how. `load_test` tries a generation before it is committed, and
`watcher` observes a command.
"""
