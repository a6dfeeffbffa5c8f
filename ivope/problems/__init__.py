"""Which data plays which role in E[Y − Tf(X) | Z] = 0."""
