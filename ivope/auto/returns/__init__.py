"""The distribution of a policy's returns: ways to sample it, and how they are weighed."""
