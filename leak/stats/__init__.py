"""From a table's cells to evidence, power and verdicts."""
