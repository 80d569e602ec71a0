"""`fedring track`: copies a run's parameters and metrics from its event log to TensorBoard or MLflow."""
