"""Ways that are no mode, each applied to the model or to torch."""
