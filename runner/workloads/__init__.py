"""What can be measured: a task on a model, or a script. Each has a `kind` for the controller, and a `worker`."""
