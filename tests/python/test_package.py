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


def test_importing_khop_loads_no_extra():
    extras = "adbc_driver_postgresql lightgbm optuna prometheus_client pyarrow pymetis"
    extras += " sentence_transformers starlette torch_geometric uvicorn"
    loaded = run_python("import sys, khop; print(*sys.modules)").stdout.split()
    assert "khop" in loaded
    assert not set(extras.split()) & set(loaded)
