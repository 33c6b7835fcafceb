"""Sets up `.venv` in the checkout on first use, then runs a job or the tests in it. Needs only Python 3.11+.

python3 launch/local.py tune [--config.key=value ...]     any job of configs/, with an optional :preset
python3 launch/local.py test [pytest's arguments]
python3 launch/local.py setup                             only set up, with the test tools
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def set_up(extras: str) -> Path:
    """The environment's Python. It is installed into again only when `setup.py` has changed."""
    folder = ROOT / ".venv"
    python, stamp = folder / "bin" / "python", folder / f"installed{extras}"
    requirements = (ROOT / "setup.py").read_text()
    if not stamp.exists() or stamp.read_text() != requirements:
        print(f"Setting up {folder}", flush=True)
        venv.create(folder, with_pip=True, symlinks=True)
        if subprocess.run([python, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"]).returncode:
            sys.exit("error: the installation failed; mend what pip reports above and run this again.")
        stamp.write_text(requirements)
    return python


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    (job, colon, preset), arguments = sys.argv[1].partition(":"), sys.argv[2:]
    if job == "setup":
        set_up("[test]")
        return
    if job == "test":
        python = set_up("[test]")
        command = ["pytest", "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder", *arguments]
        os.chdir(ROOT)
    else:
        python, command = set_up(""), ["reen_jax.main", f"--config=configs/{job}.py{colon}{preset}", *arguments]
    os.execv(python, [str(python), "-m", *command])


if __name__ == "__main__":
    main()
