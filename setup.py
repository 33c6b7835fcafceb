"""Packaging for reen_jax."""

from setuptools import find_packages, setup

setup(
    name="reen_jax",
    version="0.1.0",
    description="Tunes a camera ISP's settings through a learned, differentiable proxy.",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[*find_packages(include=["reen_jax", "reen_jax.*"]), "reen_jax.configs"],
    package_dir={"reen_jax.configs": "configs"},
    package_data={"reen_jax": ["py.typed"]},
    install_requires=[
        "absl-py>=2.1",
        "cma>=4.0",
        "filelock>=3.13",
        "flax>=0.12",
        "h5py>=3.10",
        "huggingface_hub>=0.30",
        # tensorflow-datasets needs it to prepare a builder, but does not declare it.
        "importlib_resources",
        "imagesize>=1.4",
        "jax>=0.10",
        "ml_collections>=1.1",
        "numpy>=2.0",
        "opencv-python-headless>=4.10",
        "optax>=0.2.5",
        "optuna>=4.0",
        "orbax-checkpoint>=0.12.13",
        "psutil>=6.0",
        "pydantic>=2.9",
        "pyyaml>=6.0",
        "rawpy>=0.25",
        "safetensors>=0.5",
        "scikit-image>=0.25",
        "scipy>=1.15",
        "tensorboardX>=2.6",
        "tensorflow-datasets>=4.9.10",
        "tifffile",
        "tqdm",
    ],
    extras_require={
        "cuda12": ["jax[cuda12]"],
        "tpu": ["jax[tpu]"],
        "dask": ["distributed"],
        "test": ["distributed", "mypy", "pytest", "pytest-xdist", "ruff", "types-PyYAML"],
    },
)
