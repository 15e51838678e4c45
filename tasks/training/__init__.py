"""Fine-tuning a T5 or a causal language model on a mixture, with PyTorch."""
