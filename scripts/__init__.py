"""Programs that rebuild what ships in the package. Run them from the repository's root."""
