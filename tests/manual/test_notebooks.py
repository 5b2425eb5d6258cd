"""Runs the notebooks in a real Jupyter kernel."""

import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_each_plot_once(path, scratch):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=200)
    client.create_kernel_manager().kernel_spec.argv[0] = sys.executable
    client.execute()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        shown = [output.get("data", {}) for output in cell.outputs]
        assert sum("image/png" in data for data in shown) == cell.source.endswith(".plot()")
        assert not any(" at 0x" in data.get("text/plain", "") for data in shown)
        assert not any("StreambayesWarning" in output.get("text", "") for output in cell.outputs)
