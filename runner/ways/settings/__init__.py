"""What is changed in the process, the model or each call, under any runtime."""
