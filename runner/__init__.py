"""Measure which way of running a PyTorch model is fastest."""
