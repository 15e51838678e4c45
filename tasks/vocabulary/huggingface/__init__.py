"""A Hugging Face model's tokenizer, chat template and files."""
