"""Importing, CPU levels, extras and layers."""

import ast
import doctest
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_seqhmm
from sklearn_seqhmm import GaussianHMM, datasets, emissions, inference, metrics
from sklearn_seqhmm._kernels import AVAILABLE

# Each layer imports only from the layers before it.
LAYERS = """
    _typing _warnings _extras _serialization _kernels _base _validation _parallel _data _model
    inference transitions emissions _streaming _preprocessing _training _analysis _hmm
    _classification _segmentation _audio metrics datasets
""".split()  # noqa: SIM905
PACKAGE = Path(sklearn_seqhmm.__file__).parent


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_environment_variable_sets_cpu_level():
    code = "from sklearn_seqhmm._kernels.core import tile; print(tile.N_LANES)"
    lanes = {"scalar": 1, "baseline": 2, "avx2": 4, "avx512": 8}
    assert int(run_python(code, SEQHMM_CPU_LEVEL=AVAILABLE[0]).stdout) == lanes[AVAILABLE[0]]
    assert "this machine and build offer" in run_python(code, SEQHMM_CPU_LEVEL="sse9").stderr


def list_imported_modules(code):
    result = run_python(f"{code}\nimport sys; print(*sys.modules)")
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def test_import_defers_required_dependencies():
    code = "import sklearn_seqhmm, sklearn_seqhmm.datasets, sklearn_seqhmm.metrics"
    assert not list_imported_modules(code) & {"numpy", "scipy", "sklearn"}


def test_star_import_defers_optional_dependencies():
    modules = ["", ".datasets", ".emissions", ".inference", ".metrics"]
    code = "\n".join(f"from sklearn_seqhmm{module} import *" for module in modules)
    optional = {"av", "dask", "matplotlib", "pandas", "polars", "soundfile"}
    assert not list_imported_modules(code) & optional


def test_private_import_reports_public_module():
    code = "from sklearn_seqhmm._hmm.hmm import HMM; print(HMM.__module__)"
    assert run_python(code).stdout.strip() == "sklearn_seqhmm"


def test_same_name_subclass_reports_defining_module():
    subclass = type(GaussianHMM)("GaussianHMM", (GaussianHMM,), {"__module__": "user"})
    assert subclass.__module__ == "user"


def test_missing_dependency_error_names_extra(tmp_path):
    (tmp_path / "bus").mkdir()
    (tmp_path / "bus" / "clip.wav").touch()
    code = f"""
import sys
class ImportBlocker:
    def find_spec(name, *_):
        if name in ("pandas", "av", "matplotlib"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, ImportBlocker)
from sklearn_seqhmm import datasets, metrics
for call in (
    lambda: datasets.load_audio_folder({str(tmp_path)!r}),
    lambda: metrics.ListRocCurveDisplay.from_predictions([0, 1], [[1, 0], [0, 1]]),
):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    audio, plot = run_python(code).stdout.splitlines()
    assert "'audio' extra" in audio
    assert "'plot' extra" in plot


@pytest.mark.parametrize("module", [sklearn_seqhmm, datasets, emissions, inference, metrics])
def test_public_names_have_examples(module):
    items = [getattr(module, name) for name in module.__all__]
    assert [i for i in items if callable(i) and ">>>" not in i.__doc__] == []


def list_public_classes():
    for module in (sklearn_seqhmm, datasets, emissions):
        for name in module.__all__:
            if inspect.isclass(cls := getattr(module, name)):
                yield pytest.param(module, cls, id=name)


@pytest.mark.parametrize(("module", "cls"), list(list_public_classes()))
def test_public_class_reports_public_module(module, cls):
    assert cls.__module__ == module.__name__


# pytest skips the examples of a class whose `__module__` is not the defining module.
@pytest.mark.parametrize(("module", "cls"), list(list_public_classes()))
def test_public_class_examples(module, cls):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(cls, module=False, globs={}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0


def iter_imported_layers(file):
    package = file.relative_to(PACKAGE).parent.parts
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = package[: len(package) + 1 - node.level]
            names = [node.module] if node.module else [a.name for a in node.names]
            yield from ((*base, *name.split("."))[0] for name in names)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "sklearn_seqhmm" not in ast.unparse(node)


def test_imports_follow_layer_order():
    files = [file for file in PACKAGE.rglob("*.py") if file != PACKAGE / "__init__.py"]
    layers = [file.relative_to(PACKAGE).parts[0].removesuffix(".py") for file in files]
    assert set(layers) == set(LAYERS)
    for file, layer in zip(files, layers, strict=True):
        allowed_layers = LAYERS[: LAYERS.index(layer) + 1]
        assert set(iter_imported_layers(file)) <= set(allowed_layers), file


@pytest.mark.parametrize("layer", ["inference", "transitions", "_training", "_data"])
def test_core_layers_import_no_emission_family(layer):
    for file in (PACKAGE / layer).rglob("*.py"):
        imported = set(re.findall(r"emissions\.(_\w+)|emissions import", file.read_text()))
        assert imported <= {"_base", "_scale", "_custom", "_point_masses"}, file


def test_stubs_match_compiled_modules(tmp_path):
    pytest.importorskip("mypy")
    stubs = sorted((PACKAGE / "_kernels").rglob("*.pyi"))
    modules = [".".join(s.relative_to(PACKAGE.parent).with_suffix("").parts) for s in stubs]
    # Follow imports into stubs only: `make lint` checks the Python modules.
    config = "[mypy]\nignore_missing_imports = True\nfollow_imports = skip\n"
    (tmp_path / "mypy.ini").write_text(config)
    # mypy finds an installed package itself, and rejects site-packages in MYPYPATH.
    path = "" if PACKAGE.parent.name.endswith("-packages") else str(PACKAGE.parent)
    options = ["--ignore-missing-stub", "--mypy-config-file", "mypy.ini"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", *options, *modules],
        env=os.environ | {"MYPYPATH": path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert f"no issues found in {len(modules)} modules" in result.stdout
