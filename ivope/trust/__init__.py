"""How far to trust an estimate: intervals, diagnostics, and choice among methods."""
