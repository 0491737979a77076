"""Results as people read them: terminal text, HTML pages, plots, model cards and the files for a paper."""
