"""Examples as Parquet or JSON Lines files, for use without promptmix."""
