"""The engine in a process of its own: answers the request in the given folder."""

import sys
from pathlib import Path

from stamapper.bridge.requests import serve

serve(Path(sys.argv[1]))
