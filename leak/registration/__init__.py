"""Freezing a study's plan, and telling how a case stands against it."""
