import shutil
from pathlib import Path

import pytest

import khop
from support import run_python


@pytest.mark.slow
def test_an_extension_that_does_not_match_says_so(tmp_path):
    package = shutil.copytree(Path(khop.__file__).parent, tmp_path / "khop")
    shutil.copy(khop._C.__file__, package)
    with (package / "_C.pyi").open("a") as stub:
        stub.write("def added_later() -> None: ...\n")
    result = run_python(
        """
        import sys
        sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in type(f).__module__]
        import khop
        """,
        cwd=tmp_path,
    )
    assert "does not match its Python files" in result.stderr
