"""The one Acme learner, what runs it, its checkpoints, and the pass over large logs."""
