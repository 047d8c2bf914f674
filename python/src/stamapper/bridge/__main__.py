"""The engine in a process of its own: given a verb and a folder, it answers the request in that folder."""

import sys
from pathlib import Path

from stamapper.process import own_process

with own_process(sys.argv[1]):
    from stamapper.bridge.requests import serve

    serve(Path(sys.argv[2]))
