"""From image files to batches: Parquet shards, Ray Data and the DALI pipeline."""
