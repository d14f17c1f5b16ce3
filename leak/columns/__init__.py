"""A study's data: its columns, each read or measured once, and the rows that a case selects."""
