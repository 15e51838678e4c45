"""Fine-tuning T5 on a mixture, with PyTorch."""
