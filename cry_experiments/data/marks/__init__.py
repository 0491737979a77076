"""The segments that a corpus marks itself: in label files, or in its manifest."""
