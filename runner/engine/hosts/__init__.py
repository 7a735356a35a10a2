"""`host=`: ssh carries an order and the user's files to a host, and the samples back. `runner.agent` works there."""
