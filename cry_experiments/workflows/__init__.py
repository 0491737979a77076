"""One file for each command. Each takes a `Config`, returns a result, and prints nothing."""
