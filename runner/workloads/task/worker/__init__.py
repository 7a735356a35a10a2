"""A task in a replicate. The steps themselves are in `runner.worker.tasks`."""
