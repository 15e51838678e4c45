"""What is written for other tools: seqio's cache and exports, on one machine or through Beam."""
