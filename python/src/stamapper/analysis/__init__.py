"""What is derived from a trained model: unknown cells, modules, markers and metrics."""
