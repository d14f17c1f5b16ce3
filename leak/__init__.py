"""Test claims about what leaks when a language model is fine-tuned."""
