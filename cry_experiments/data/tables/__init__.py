"""Tables as people save them: CSV with any separator, xlsx, ARFF and Parquet."""
