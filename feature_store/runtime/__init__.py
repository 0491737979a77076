"""Workers, files, plugins and the user's own code."""
