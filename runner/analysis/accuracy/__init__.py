"""How far a cell's results are from the baseline's, and what that means under the user's limits."""
