"""What a model is shown: contexts, questions, datasets, and a behaviour's marker."""
