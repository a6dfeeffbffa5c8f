"""What the named methods are built from."""
