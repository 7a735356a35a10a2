"""Questions that take several sweeps: what differs, when the speed changed, and at which commit."""
