# pytest accepts this only at the root. The tests use pytester to run the plugin.
pytest_plugins = ["pytester"]
