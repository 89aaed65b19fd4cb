import ast
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **kwargs):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **kwargs)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source archive, so that it is checked too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_is_pure_and_holds_the_packages_and_every_recipe(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert wheel.name.endswith("-py3-none-any.whl")
    tops = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert tops == {"zoo", "datamodules"}
    recipes = {f"zoo/{file.relative_to(ROOT).as_posix()}" for file in ROOT.glob("configs/*/*.yaml")}
    sources = {
        file.relative_to(ROOT).as_posix() for top in tops for file in (ROOT / top).rglob("*.py")
    }
    assert recipes and recipes | sources | {"datamodules/storage/checksums.txt"} <= names


def test_the_installed_command_trains_a_recipe_from_another_folder(wheel, tmp_path):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    # Only the installed copy has this recipe, so the checkout cannot be what answers.
    (site / "zoo/configs/installed.yaml").write_text("model: {class_path: GCN}")
    # A project's own package of this name must not disturb the command.
    (tmp_path / "datamodules").mkdir()
    (tmp_path / "datamodules/__init__.py").write_text("raise SystemExit('the wrong package')")
    fit = "fit --recipe installed --data Synthetic --trainer.max_epochs 20 --run_dir run"
    run(site / "bin/zoo", *fit.split(), env=os.environ | {"PYTHONPATH": str(site)})
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["model"] == "GCN" and result["metrics"]["test/acc"] > 0.7


def test_the_manuals_line_copies_the_examples_out_of_the_installed_package(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    page = (ROOT / "docs/index.md").read_text("utf-8")
    (code,) = re.findall(r'^python -c "(.*examples.*)"$', page, re.M)
    run(sys.executable, "-c", code, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    for file in ("examples/churn/nodes.csv", "examples/shop/shop.yaml"):
        assert (tmp_path / file).read_bytes() == (ROOT / file).read_bytes()


def test_every_requirement_has_a_pin_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [line.split("==") for line in lines if not line.startswith("#")]
    versions = {canonicalize_name(name): version for name, version in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            if wanted.name != project["name"]:
                assert versions[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_no_torch_is_allowed_in_which_a_checkpoint_can_run_code():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [torch] = [each for each in map(Requirement, project["dependencies"]) if each.name == "torch"]
    assert list(torch.specifier.filter(["2.9.1", "2.10.0"])) == ["2.10.0"]


def test_everything_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + extras["chem"] + extras["onnx"]
    wanted += extras["cluster"] + extras["rdf"] + extras["serve"]
    declared = {canonicalize_name(Requirement(line).name) for line in wanted}
    own, imported = {"zoo", "datamodules"}, set()
    for file in (file for top in own for file in (ROOT / top).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    providers = metadata.packages_distributions()
    assert "torch" in imported
    others = imported - own - sys.stdlib_module_names
    sources = {name: map(canonicalize_name, providers.get(name, [name])) for name in others}
    assert {name for name in others if declared.isdisjoint(sources[name])} == set()
