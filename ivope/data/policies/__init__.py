"""Policies in the forms that people hold them, and the checks on what they return."""
