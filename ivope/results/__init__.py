"""What a call gives back: the result classes, their storage, text, plots and pages."""
