"""Installs the package in clean environments, and runs the main job in each: packages.py PYTHON...

Every Python takes a wheel, an sdist and a git URL. The first also takes each extra alone, and the oldest dependencies.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
JOBS = ROOT / ".ci" / "jobs.py"
TESTS_ON_OLDEST = """csv csv_as_saved json json_as_saved text raw parquet parquet_numbers numpy hdf5 images crops
    webdataset sparse fit features times within_rows transform pack buckets processes dna order""".split()
NEEDED_BY_TESTS = "pytest-timeout hypothesis tables psutil zstandard zarr tokenizers webdataset".split()
NOT_ON_OLDEST = "not (original_reader or tensorflow or torch or tensors_go)"  # these need frameworks


def run(*command, cwd):
    environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": str(command[0]), "PYTHONPATH": ""}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        sys.exit(done.stdout)


def check(python, title, *requirements, extras=(), tests=()):
    with tempfile.TemporaryDirectory() as folder:
        scripts = Path(folder, "venv", "bin")
        run(python, "-m", "venv", "venv", cwd=folder)
        run(scripts / "pip", "install", "--no-compile", *requirements, cwd=folder)
        run(scripts / "python", JOBS, "base", *extras, cwd=folder)
        run(scripts / "python", ROOT / "examples" / "demo.py", cwd=folder)
        run(scripts / "feedframe", "inspect", "a.parquet", cwd=folder)
        if tests:
            run(scripts / "python", "-m", "pytest", "-k", NOT_ON_OLDEST, *tests, cwd=folder)
    print(f"{python}, {title}: works", flush=True)


def check_dependencies(python, wheel):
    extras = PROJECT["optional-dependencies"]
    for extra in extras:
        check(python, f"the extra {extra}", f"{wheel}[{extra}]", extras=[extra])
    oldest = [
        bound.replace(">=", "==", 1) for bounds in (PROJECT["dependencies"], *extras.values()) for bound in bounds
    ]
    tests = [ROOT / "tests" / f"test_{name}.py" for name in TESTS_ON_OLDEST]
    check(python, "oldest dependencies", wheel, *oldest, *NEEDED_BY_TESTS, extras=extras, tests=tests)


with tempfile.TemporaryDirectory() as dist:
    run(sys.executable, "-m", "build", "--sdist", "--outdir", dist, cwd=ROOT)
    sdist = next(Path(dist).glob("*.tar.gz"))
    for number, python in enumerate(sys.argv[1:]):
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", number, sdist, cwd=dist)
        wheel = next(Path(dist, str(number)).glob("*.whl"))
        for title, requirement in {"wheel": wheel, "sdist": sdist, "git": f"git+file://{ROOT}"}.items():
            check(python, title, requirement)
        if number == 0:  # the oldest releases have no wheels for newer Pythons
            check_dependencies(python, wheel)
