"""Running Hugging Face models."""
