"""The sandboxes of a script's replicates, from the controller's side."""
