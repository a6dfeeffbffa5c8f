"""The public functions: they read their arguments, call an estimator, and build a result."""
