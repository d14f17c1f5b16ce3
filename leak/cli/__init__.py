"""The leak command."""
