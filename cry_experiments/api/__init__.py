"""The public functions, from which the command line is made too."""
