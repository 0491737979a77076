"""From the user's files to a validated table of clips, and its splits."""
