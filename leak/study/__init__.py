"""A study: its file, its cases, its registration and its record."""
