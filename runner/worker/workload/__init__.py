"""What a replicate runs: a model with its inputs and state, built from a `Setup`."""
