"""What a lossy way costs a model that generates: in its next token, or in its words."""
