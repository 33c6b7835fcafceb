import re

import nbclient
import nbformat
import pytest
import support


@pytest.mark.parametrize("path", sorted((support.ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_on_the_public_api_and_shows_a_picture(path, monkeypatch):
    monkeypatch.setenv("REEN_JAX_TINY", "1")
    monkeypatch.setenv("PYTHONPATH", str(support.ROOT))
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or re.search(r"from reen_jax\.|import reen_jax\.|\._\w", cell.source) for cell in code)
    nbclient.execute(notebook, timeout=600)
    assert any("image/png" in output.get("data", {}) for cell in code for output in cell.outputs)
    # A slider's callback reports its errors to its widget, not to the notebook.
    assert "traceback" not in str(notebook.metadata.get("widgets"))
