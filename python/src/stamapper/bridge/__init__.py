"""What the R package calls. Nothing here imports torch until a request needs the engine."""

from stamapper.bridge.h5ad import write_h5ad
from stamapper.bridge.requests import call

__all__ = ["call", "write_h5ad"]
