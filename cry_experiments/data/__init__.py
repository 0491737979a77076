"""From the user's files to a validated `Corpus`. `loading.load_corpus` takes the steps in order."""
