"""Examples as Parquet or JSON Lines files with P3's columns, for use without promptmix."""
