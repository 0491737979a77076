"""ComParE 2016: the names of ComParE 2013, with other values for about half of them."""

from feature_store.extractors._opensmile import Functionals

EXTRACTOR = Functionals("compare16", "compare/ComParE_2016", is_compare=True)
