"""Finds out what a validation step gave the model."""
