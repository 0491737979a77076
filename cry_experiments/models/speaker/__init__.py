"""The models of speaker recognition, on frames."""
