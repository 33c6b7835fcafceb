import os
import tempfile

import pytest

# Set before JAX is imported. Workers and subprocesses then share what they compile.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", tempfile.mkdtemp(prefix="reen_jax-tests-"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def pytest_collection_modifyitems(items):
    """The longest files go first, or one worker is left alone with them at the end."""
    items.sort(key=lambda item: item.path.stem not in ("test_tune", "test_detection", "test_notebooks", "test_jobs"))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Compiled programs hold memory maps, of which a process may have only so many."""
    yield
    import jax

    jax.clear_caches()
