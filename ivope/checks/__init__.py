"""The reasons to doubt an answer, a file each. docs/warnings.md lists their codes."""
