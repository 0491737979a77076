"""From audio to answer: cut, extract, preprocess, predict and pool. This is what is scored, stored and served.

Start with `Pipeline.predict`, in `pipeline.py`.
"""
