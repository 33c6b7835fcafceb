"""Runs one job: python -m reen_jax.main --config=configs/<job>.py[:preset] [--config.key=value ...]

To tune: tune, detect, check, render. For low light: enhance, lowlight, lowlight_tables.
The ReEn-GAN paper: generate, re_stage, en_stage, joint, and table2 to table5.
Each one's keys and presets are in its config file. `configs/<job>.py` also works outside a checkout.
"""

import errno
import importlib
import sys
from importlib import resources
from pathlib import Path

from absl import app, flags, logging
from ml_collections import config_flags

from reen_jax import cache_compilations
from reen_jax.errors import InputError

_CONFIG = config_flags.DEFINE_config_file("config", None, "The job's config file, with an optional :preset.")
_WORKDIR = flags.DEFINE_string("workdir", None, "Where the run's files go; by default a folder under runs/.")

_JOBS = {
    "tune": "reen_jax.jobs.tune",
    "detect": "reen_jax.jobs.detect",
    "check": "reen_jax.jobs.check",
    "render": "reen_jax.jobs.render",
    "generate": "reen_jax.jobs.stages",
    "re_stage": "reen_jax.jobs.stages",
    "en_stage": "reen_jax.jobs.stages",
    "joint": "reen_jax.jobs.stages",
    "lowlight": "reen_jax.jobs.lowlight",
    "lowlight_tables": "reen_jax.jobs.lowlight",
    "enhance": "reen_jax.jobs.enhance",
    "table2": "reen_jax.jobs.tables",
    "table3": "reen_jax.jobs.tables",
    "table4": "reen_jax.jobs.table4",
    "table5": "reen_jax.jobs.tables",
}
_WAITING = 75  # EX_TEMPFAIL


def _find_config(value: str) -> str:
    """The path as given, or else the config of that name that ships with the package."""
    name, colon, preset = value.partition(":")
    if Path(name).is_file():
        return value
    checkout = Path(__file__).parent.parent / "configs"
    shipped = Path(str(resources.files("reen_jax") / "configs"))
    for folder in (shipped, checkout):
        if Path(name).parent == Path("configs") and (folder / Path(name).name).is_file():
            return f"{folder / Path(name).name}{colon}{preset}"
    raise InputError(f"{name}: no such config; use configs/<job>.py with one of: {', '.join(_JOBS)}.")


def _parse(argv: list[str]) -> list[str]:
    for index, word in enumerate(argv):
        if word.startswith("--config="):
            argv[index] = "--config=" + _find_config(word.removeprefix("--config="))
        elif index and argv[index - 1] == "--config":
            argv[index] = _find_config(word)
    try:
        return flags.FLAGS(argv)
    except (flags.Error, AttributeError, KeyError) as error:
        cause = error.__context__ if isinstance(error.__context__, KeyError) else error
        # ml_collections puts the whole traceback of a config file's error into its message.
        message = " ".join(str(cause.args[0]).rpartition(f"{InputError.__name__}: ")[2].split())
        raise InputError(f"unknown config key {message}" if isinstance(cause, KeyError) else message) from None


def _main(argv: list[str]) -> None:
    if _CONFIG.value is None or argv[1:]:
        raise app.UsageError(f"unexpected argument {argv[1]!r}" if argv[1:] else "give --config=configs/<job>.py")
    logging.set_verbosity(logging.WARNING)
    cache_compilations()
    from reen_jax.isp.offline import AwaitingImages

    try:
        importlib.import_module(_JOBS[_CONFIG.value.job]).run(_CONFIG.value, _WORKDIR.value)
    except AwaitingImages as waiting:
        print(waiting)
        sys.exit(_WAITING)


def main() -> None:
    try:
        app.run(_main, flags_parser=_parse)
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some disk space" if is_full else "mend that"
        sys.exit(f"error: {error}. Finished work is kept: {remedy} and run the same command again.")
    except KeyboardInterrupt:
        sys.exit("Stopped. Finished work is kept: run the same command to go on.")


if __name__ == "__main__":
    main()
