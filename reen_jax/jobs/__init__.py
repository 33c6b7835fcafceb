"""One module per job, each with `run(config, workdir)`."""
