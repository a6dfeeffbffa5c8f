"""An answer with its errors, and how those follow from a fit."""
