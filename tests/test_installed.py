"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest
from helpers import ROOT, stored


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def clone(tmp_path):
    """The working tree's files as a repository of their own, so that no build leaves anything in the checkout."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs")
    folder = shutil.copytree(ROOT, tmp_path / "clone", ignore=ignored)
    for step in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
        run("git", *step.split(), cwd=folder)
    return folder


def build_wheel(clone):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", clone.parent, clone)
    return next(clone.parent.glob("*.whl"))


def test_the_wheel_holds_the_whole_package_and_nothing_else(clone):
    wanted = {str(path.relative_to(clone)) for path in (clone / "lrn_ray").rglob("*") if path.is_file()}
    assert {name for name in zipfile.ZipFile(build_wheel(clone)).namelist() if ".dist-info/" not in name} == wanted


@pytest.mark.extended
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_a_run_works_when_installed(form, clone, recipe, tmp_path):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    # A path in a .pth file lends the dependencies, but not the editable install, whose own .pth file is not read.
    (next((tmp_path / "venv/lib").iterdir()) / "site-packages/lent.pth").write_text(sysconfig.get_path("purelib"))
    source = build_wheel(clone) if form == "wheel" else f"git+{clone.as_uri()}"
    run(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", source)
    away = {"cwd": tmp_path, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    assert run(python, "-c", "import lrn_ray; print(lrn_ray.__file__)", **away).startswith(str(tmp_path / "venv"))
    run(python.with_name("lrn"), "run", recipe, "--out", "run", **away)
    assert stored(tmp_path / "run", "metrics.json")["test"]["mentions"] == 30
