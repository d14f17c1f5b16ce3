"""Columns measured on the base model, and their cache."""
