"""Tables of independent rows: their columns, and the role of each."""
