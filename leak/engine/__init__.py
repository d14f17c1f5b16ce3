"""Everything that runs a model. Importing a module from here imports torch."""
