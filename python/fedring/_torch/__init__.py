"""The PyTorch adapter. It is imported only once a script uses PyTorch. Start reading at `module.TorchModel`."""
