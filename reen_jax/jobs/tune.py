"""The main job: tune an ISP, and hand over the result."""

from typing import Any

from ml_collections import ConfigDict

from reen_jax import files, isp
from reen_jax.jobs import inputs


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    target, scenes = isp.load(config.isp), inputs.scenes(config)
    # Imported only now, so that a bad file is refused without waiting for JAX.
    from reen_jax import lowlight, tune
    from reen_jax.report import outputs, words

    if source := config.get("lowlight"):
        model = lowlight.load_model(None if source.lower() == "shipped" else source)
        scenes = lowlight.as_references(scenes, model, config.ratio or None)
    options = {key: config[key] for key in ("budget", "method", "seed", "held_out", "cluster")}
    options["nodes"] = inputs.nodes(config.get("nodes", ""))
    result = tune.tune(target, scenes, inputs.objective(config.objective), workdir=workdir, **options)
    outputs.write(result, target, inputs.command(config))
    print(words.describe(result))
    return result.summary
