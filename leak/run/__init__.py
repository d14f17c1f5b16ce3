"""Taking a case from its columns to its result."""
