"""The ways of running a model. Every `best.py` is put together from these files, and replicates run that source.

So they import nothing of the runner, and each other only as `from .file import name`. A top-level name is unique among
them all, except the hooks that only the runner calls: `preload`, `describe` and `unknown_option`. What a folder that
runs without torch needs imports torch only inside functions.
"""
