"""Plots, pages and terminal text."""
