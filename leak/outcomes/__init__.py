"""Columns measured after fine-tuning."""
