"""A reader for each file format. Each gives steps, and knows nothing of endings."""
