"""A notebook's cells, as people write them, become one script whose imports can be read."""

import ast
import json

import pytest

from gpudoctor.run.notebooks import notebook_code


@pytest.mark.parametrize(
    "cell",
    [
        "!pip install a \\\n    b==1\nimport timm",
        "import timm\nsame = (\n    1\n    != 2\n)\n%matplotlib inline",
        "import timm\ntext = (\n    '%d'\n    % 1\n)",
        "import timm\ntimm.create_model?",
        "import timm\ncd ..",
    ],
)
def test_ipythons_own_syntax_hides_no_import(tmp_path, cell):
    notebook = tmp_path / "a.ipynb"
    notebook.write_text(json.dumps({"cells": [{"cell_type": "code", "source": cell}]}))
    statements = ast.parse(notebook_code(notebook)).body

    assert "import timm" in map(ast.unparse, statements)
