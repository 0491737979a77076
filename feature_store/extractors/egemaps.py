"""eGeMAPS, version 2: 88 features."""

from feature_store.extractors._opensmile import Functionals

EXTRACTOR = Functionals("egemaps", "egemaps/v02/eGeMAPSv02")
