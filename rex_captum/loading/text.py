"""Reads users' text files."""

from pathlib import Path

from bs4.dammit import UnicodeDammit


def read_text(path: Path) -> str:
    """As its byte-order mark says, or else UTF-8, or else what Windows calls ANSI."""
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
