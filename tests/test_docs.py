import re
import runpy
from pathlib import Path

import pytest
import support
import yaml

from reen_jax import data, isp, raw
from reen_jax.data.marks import Marks
from reen_jax.isp import infinite_config


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (support.ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_python_page_runs_as_written():
    support.write_scenes("scenes", support.captures((64, 96)))
    Path("page.py").write_text("\n".join(blocks("python.md", "python")))
    names = runpy.run_path("page.py")
    assert Path("run/report.html").exists() and names["picture"].shape == (64, 96, 3)
    assert names["result"].summary["improved"] and names["optimum"].loss < names["optimum"].start_loss


@pytest.mark.parametrize("text", blocks("isp.md", "yaml"))
def test_the_example_descriptions_load(text):
    Path("vendor_isp").touch(0o755)
    Path("vendor.yaml").write_text("${gamma} ${edge_gain}")
    support.write_yaml("configs.yml", infinite_config.default(support.random_frame()))
    Path("isp.yaml").write_text(text.replace("[python,", "[./vendor_isp,"))
    assert len(isp.load("isp.yaml").space(support.random_frame())) == 2


def test_the_example_sensor_and_chart_files_load():
    frame = support.random_frame(size=(1080, 1920), bit_depth=10, sensor=raw.Sensor(packing="mipi10"))
    raw.save("s/raw/night.raw", frame)
    Path("s/sensor.yaml").write_text(*blocks("files.md", "yaml"))
    assert data.load_scenes("s")[0].frame().black_level == (66, 64, 64, 67)
    assert Marks(**yaml.safe_load(*blocks("objectives.md", "yaml"))["lightbox"]).edge
