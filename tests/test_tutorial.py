import re
from pathlib import Path

import stamapper

TUTORIAL = Path(__file__).parents[1] / "vignettes" / "python.md"


def test_the_tutorial_runs_and_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    assert names["scores"].accuracy > 0.85
    assert stamapper.evaluate(names["query"].obs["truth"], names["found"]).novel > 0.6
    assert stamapper.evaluate(names["next_section"].obs["truth"], names["later"]).accuracy > 0.85
    assert list(names["again"].column("label")) == list(names["result"].column("label"))
    assert {"tissue.png", "markers.png", "report.html"} <= {path.name for path in tmp_path.iterdir()}
