"""ComParE 2013: 6,373 features."""

from feature_store.extractors._opensmile import Functionals

EXTRACTOR = Functionals("IS13")
