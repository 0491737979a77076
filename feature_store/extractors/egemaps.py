"""eGeMAPS, version 2: 88 features."""

from feature_store.extractors._opensmile import Functionals

EXTRACTOR = Functionals("eGeMAPSv02")
