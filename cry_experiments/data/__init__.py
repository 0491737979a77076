"""From the user's files to a validated `Corpus`. `corpus.load_corpus` takes the steps in order."""
