"""Installs a wheel, an sdist and a git URL in clean environments, and runs the main job: packages.py PYTHON..."""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
JOB = """
import feedframe as ff
frame = ff.from_arrays({"id": range(1000), "s": ["a", None] * 500, "r": [[1], [2, 3]] * 500})
frame.write_tfrecord("a.tfrecord.gz"), frame.write_parquet("a.parquet")
for stored in (ff.read_tfrecord("a.tfrecord.gz"), ff.read_parquet("a.parquet")):
    stored = stored.assign(v=ff.sparse("r", "r", 4)).filter(ff.col("id") % 2 == 0)
    batches = [batch for rank in (0, 1) for batch in stored.batches(64, shuffle=True, shard=(rank, 2))]
    assert sorted(n for batch in batches for n in batch["id"]) == list(range(0, 1000, 2))
"""


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout)


def check(python, title, *requirements, then=None):
    with tempfile.TemporaryDirectory() as folder:
        scripts = Path(folder, "venv", "bin")
        run(python, "-m", "venv", "venv", cwd=folder)
        run(scripts / "pip", "install", "--no-compile", *requirements, cwd=folder)
        run(scripts / "python", "-c", JOB, cwd=folder)
        run(scripts / "python", ROOT / "examples" / "demo.py", cwd=folder)
        run(scripts / "feedframe", "inspect", "a.parquet", cwd=folder)
        if then:
            run(scripts / "python", *then, cwd=folder)
    print(f"{python}, {title}: works", flush=True)


with tempfile.TemporaryDirectory() as dist:
    run(sys.executable, "-m", "build", "--sdist", "--outdir", dist, cwd=ROOT)
    sdist = next(Path(dist).glob("*.tar.gz"))
    for number, python in enumerate(sys.argv[1:]):
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", number, sdist, cwd=dist)
        wheel = next(Path(dist, str(number)).glob("*.whl"))
        for title, requirement in {"wheel": wheel, "sdist": sdist, "git": f"git+file://{ROOT}"}.items():
            check(python, title, requirement)
        if number == 0:  # the oldest releases have no wheels for newer Pythons
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            extras = [
                bound for name in ("images", "hdf5", "genomics") for bound in project["optional-dependencies"][name]
            ]
            oldest = [bound.replace(">=", "==") for bound in project["dependencies"] + extras]
            names = "csv csv_as_saved parquet numpy hdf5 images sparse fit dna order".split()
            tests = [
                "-m",
                "pytest",
                "-k",
                "not original_reader",
                *(ROOT / "tests" / f"test_{name}.py" for name in names),
            ]
            check(python, "oldest dependencies", wheel, *oldest, "pytest-timeout", "hypothesis", "tables", then=tests)
