"""ComParE 2013: 6,373 features."""

from feature_store.extractors._opensmile import Functionals

EXTRACTOR = Functionals("compare13", "is09-13/IS13_ComParE", is_compare=True)
