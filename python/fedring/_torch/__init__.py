"""The PyTorch adapter. Only a script that passes a module imports it."""
