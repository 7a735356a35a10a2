"""The ways of running a model. Every `best.py` is put together from these files, and that source is what is timed.

So they import nothing of the runner, and each other only as `from .file import name`. A top-level name is unique among
them all, except the hooks that only the runner calls: `preload`, `describe`, `operators` and `unknown_option`. Code
that a saved folder needs in order to run without torch imports torch only inside functions.
"""
