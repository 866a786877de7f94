"""The built wheel, and the programs that the README promises."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = (".py", ".c", ".h")
NOT_SHIPPED = {"test", "examples", "benchmarks", "docs", "build", "dist"}


def python(*arguments, cwd):
    finished = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_the_wheel_holds_every_source_file_and_runs_the_readme(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist"))
    python("-m", "build", "--wheel", "--outdir", tmp_path, source, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = {name.removeprefix("fusile/") for name in wheel.namelist() if name.endswith(SOURCES)}
    files = [path.relative_to(source) for path in source.rglob("*") if path.suffix in SOURCES]
    assert shipped == {str(path) for path in files if path.parts[0] not in NOT_SHIPPED}

    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "site" / "example.py").write_text(example + "import fusile; print(fusile.__file__)")
    printed = python("example.py", cwd=tmp_path / "site").splitlines()
    assert printed[-1].startswith(str(tmp_path))
    assert printed[:-1] == re.findall(r"print\(.*\)  # (.*)", example)


def test_the_demo(tmp_path):
    printed = python(ROOT / "examples" / "transformer_block.py", cwd=tmp_path)
    assert "matmul + add + gelu" in printed
    assert printed.count("of NumPy") == 2


def test_the_runtime_imports_no_compiler(tmp_path):
    code = "import sys; from fusile import CPU, InferenceSession, Tensor; print({'xdsl', 'onnx'} & set(sys.modules))"
    assert python("-c", code, cwd=tmp_path).strip() == "set()"
