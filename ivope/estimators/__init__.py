"""The one path from a problem to a checked answer."""
