"""The PyTorch side, and the only package that imports torch."""
