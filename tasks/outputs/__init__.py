"""Examples on disk: the store, exports and the cache of seqio, written here or through Beam."""
