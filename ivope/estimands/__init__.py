"""What is asked: a value or an effect. Each poses its problem to an estimator, and checks it."""
