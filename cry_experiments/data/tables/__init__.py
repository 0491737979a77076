"""Tables as people save them: CSV with any separator, xlsx, ARFF and Parquet."""

from cry_experiments.data.tables.files import SUFFIXES, read_table, table_from_frame
from cry_experiments.data.tables.table import Table

__all__ = ["SUFFIXES", "Table", "read_table", "table_from_frame"]
