import json

import pytest

from helpers import ROOT


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_stores_no_output(notebook, capsys):
    cells, names = [cell for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"], {}
    for cell in cells:
        exec("".join(cell["source"]), names)
    assert "int8" in capsys.readouterr().out and not any(cell["outputs"] for cell in cells)
