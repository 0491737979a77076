"""Audio fingerprints, which recognise duplicates: the same recording re-encoded, trimmed, sped up or transposed."""
