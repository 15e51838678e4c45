"""All that opens what users stored with earlier releases."""
