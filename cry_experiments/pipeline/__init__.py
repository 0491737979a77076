"""From audio to answer: segment, extract, preprocess, predict, pool. It is what is scored, stored and served."""
