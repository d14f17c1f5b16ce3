"""What every part shares: errors, names, files, hashes, the cache and the wording of numbers."""
