"""The rex-captum command."""
