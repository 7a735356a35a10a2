"""What runs the model: a file for each mode, with a class of its name, and what several of them share."""
