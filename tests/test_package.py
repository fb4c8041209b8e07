"""The public surface, the layers, and the package as users install it."""

import ast
import dataclasses
import graphlib
import inspect
import shutil
import subprocess
import sys

import pytest

import poolkit as pk
from poolkit.ops.operators import OPERATORS
from poolkit.ops.pooling.pyramid import Pyramid
from poolkit.ops.roi.problem import RoiPyramid
from support import needs

PINNED = (needs.TESTS / "data" / "public_api.txt").read_text().splitlines()
LAYERS = ["core", "ops", "cpu", "gpu", "api", "cli integrations"]


def signature(name, function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature(parameters)}"


def surface(module, names):
    """A line for each function, class, method, property and field that the module's own code defines."""
    for name in names:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        own = [cls for cls in getattr(value, "__mro__", ()) if cls.__module__.startswith("poolkit")]
        is_constructed = not (own and (issubclass(value, Exception) or name.endswith("Kernel")))
        yield signature(path, value) if is_constructed else path
        for member in sorted({member for cls in own for member in vars(cls) if member[0] != "_"}):
            found = getattr(value, member)
            yield signature(f"{path}.{member}", found) if inspect.isroutine(found) else f"{path}.{member}"
        if dataclasses.is_dataclass(value):
            yield from (f"{path}.{field.name}" for field in dataclasses.fields(value) if field.name[0] != "_")


def keywords():
    from poolkit.api.kernels.options import ConfigureOptions, RunOptions

    return [
        f"poolkit.{cls.__name__}: {name}"
        for cls in (ConfigureOptions, RunOptions)
        for name in cls.__annotations__
    ]


def flags():
    commands = needs.module("typer.main").get_command(needs.module("poolkit.cli.app").app).commands
    return [
        f"$ poolkit {name} {'/'.join(parameter.opts + parameter.secondary_opts)} = {parameter.default}"
        for name, command in commands.items()
        for parameter in command.params
    ] + [f"$ poolkit {name}" for name in commands]


def torch_surface():
    module = needs.module("poolkit.torch")
    return [*surface(module, module.__all__), f"poolkit.torch.{module.MultiScaleRoIAlign.__name__}"]


def test_the_public_surface_is_pinned():
    """A new line may be added to the file. None may change, since programs depend on it."""
    assert {*surface(pk, pk.__all__), *keywords(), *flags()} == {
        line for line in PINNED if ".torch." not in line
    }


@pytest.mark.heavy
def test_the_pytorch_surface_is_pinned():
    assert {*torch_surface()} == {line for line in PINNED if ".torch." in line}


def test_imports_point_down_the_layers():
    rank = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
    package = needs.ROOT / "src" / "poolkit"
    for path in package.glob("*/**/*.py"):
        own, is_runtime = path.relative_to(package).parts[0], path.parent.name in ("runtime", "codegen")
        for node in ast.walk(ast.parse(path.read_text())):
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                if name.split(".")[0] == "poolkit":
                    layer = [*name.split("."), "cli"][1]
                    assert layer == own or rank[layer] < rank[own] or rank[own] == len(LAYERS) - 1, (
                        path,
                        name,
                    )
                    assert (
                        not is_runtime or layer == "core" or name.split(".")[2] in ("runtime", "codegen")
                    ), (path, name)


def test_imports_have_no_cycle():
    source = needs.ROOT / "src"
    paths = {
        ".".join(p.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): p
        for p in source.rglob("*.py")
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (
                    f"{node.module}.{a.name}" if f"{node.module}.{a.name}" in paths else node.module
                    for a in node.names
                )

    graphlib.TopologicalSorter({name: {*imported(path)} & {*paths} for name, path in paths.items()}).prepare()


@pytest.mark.parametrize("layer", ["ops", "cpu", "gpu"])
def test_each_back_end_has_every_operator_and_family(layer):
    # One launch over a pyramid's levels saves a CPU nothing, so there each level is a call.
    wanted = OPERATORS.keys() - ({RoiPyramid} if layer == "cpu" else set())
    tables = vars(needs.module(f"poolkit.{layer}.operators"))
    assert {*tables["OPERATORS"], *tables.get("STAGED", []), Pyramid} == wanted
    assert {"pooling", "unpooling", "roi", "edges"} <= {
        p.name for p in (needs.ROOT / "src/poolkit" / layer).iterdir()
    }


def test_importing_loads_no_gpu_or_framework_module():
    script = """
import sys
pk.max_pool2d(np.ones((4, 4)), 2)
heavy = "torch", "cupy", "cuda", "pyopencl", "dask", "typer", "rich", "PIL", "poolkit.gpu", "poolkit.cli"
print([name for name in heavy if name in sys.modules])
"""
    assert needs.python(script) == "[]"


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install_outside_the_checkout(tmp_path, source):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, text=True, stdout=subprocess.PIPE).stdout

    copy = tmp_path / "copy"
    shutil.copytree(needs.ROOT / "src", copy / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(needs.ROOT / name, copy)
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", copy)
        requirement = f"{next(tmp_path.glob('poolkit-*-py3-none-any.whl'))}[cli,opencl]"
    else:
        git = needs.program("git"), "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"
        run(*git, "init", "-q"), run(*git, "add", "."), run(*git, "commit", "-qm", "Copy")
        requirement = f"poolkit[cli] @ git+file://localhost{copy}"
    run(sys.executable, "-m", "venv", "venv"), run("venv/bin/pip", "install", "-q", requirement)
    shutil.rmtree(copy)
    device = needs.backend("opencl") if source == "wheel" else "cpu"
    assert run("venv/bin/poolkit", "demo", "--device", device).count("identical") == 4
    assert (tmp_path / "poolkit-demo.png").exists() and [*tmp_path.glob("venv/**/poolkit/py.typed")]
