"""The estimators, a file each, written against `Problem`."""
