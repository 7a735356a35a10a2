"""The host and its GPUs: what they are, what else runs on them, and the locks on them."""
