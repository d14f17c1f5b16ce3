"""What `leak init` writes: an example, or a study drafted from the user's tables."""
