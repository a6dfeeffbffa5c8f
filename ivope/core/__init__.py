"""Features, moments and solves for "find f with E[Y − f(X) | Z] = 0". No I/O."""
