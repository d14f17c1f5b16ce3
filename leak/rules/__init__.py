"""Rules that forecast leakage, and the contest between them."""
