"""The named estimators, and the one routine that puts any estimator to any estimand."""
