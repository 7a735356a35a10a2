"""What a step changes, and how it is put back."""
