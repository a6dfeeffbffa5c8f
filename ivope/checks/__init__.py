"""The reasons to doubt an answer, a file each. warnings.toml lists their codes."""
