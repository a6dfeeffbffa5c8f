"""The default estimators: their candidates, and how those are combined."""
