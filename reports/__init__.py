"""The HTML report, drawn from results.json alone."""
