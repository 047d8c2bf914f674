"""Tables that explain a finished result. They need neither the model nor torch."""
