"""Reading users' files: CSV, JSON, Parquet, ARFF and spreadsheets."""
