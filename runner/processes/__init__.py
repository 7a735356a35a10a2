"""Templates and replicates, from the controller's side."""
