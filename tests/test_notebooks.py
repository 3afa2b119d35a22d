import ast
import json

import pytest

from helpers import ROOT


def shown_by(source, names):
    """Run a cell, and give the form in which a notebook would show its last expression."""
    *body, last = ast.parse(source).body
    exec(compile(ast.Module(body, []), "cell", "exec"), names)
    value = eval(compile(ast.Expression(last.value), "cell", "eval"), names)
    return value._repr_html_() if hasattr(value, "_repr_html_") and value._repr_html_() else value._repr_png_()


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_shows_tables_and_pictures_and_stores_none(notebook):
    cells, names = [cell for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"], {}
    shown = [shown_by("".join(cell["source"]), names) for cell in cells]
    assert any(isinstance(each, str) and "int8" in each for each in shown)
    assert sum(isinstance(each, bytes) and each.startswith(b"\x89PNG") for each in shown) >= 3
    assert not any(cell["outputs"] for cell in cells) and "facelet.cli" not in notebook.read_text()
