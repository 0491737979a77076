"""Helpers that every layer uses: text, progress messages, folders, time limits and locks."""
