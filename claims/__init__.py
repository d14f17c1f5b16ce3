"""One pytest test per claim, and the bundled studies."""
