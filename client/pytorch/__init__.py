"""The hook. Only `convtune.enable` imports this package, which imports PyTorch."""
