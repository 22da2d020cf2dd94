"""Reads users' models, weights, images and text files."""
