"""Workers, files, plugins and the user's code."""
