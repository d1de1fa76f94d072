import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_an_example_is_short_and_learns(script, tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(script))
    assert len(script.read_text().splitlines()) < 40
    if "result" in names:
        assert min(found["auc"]["value"] for found in names["result"].metrics.values()) > 0.6
    else:
        assert names["accuracy"] > 0.9
