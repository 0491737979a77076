"""Recognising copies of a recording."""
