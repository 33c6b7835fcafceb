import cv2
import jax
import numpy as np
import pytest
import scipy.special
import skimage.color
import skimage.metrics
import support

from reen_jax import images, losses, metrics
from reen_jax.data import marks, views
from reen_jax.errors import InputError
from reen_jax.isp.description import Geometry
from reen_jax.models import vgg
from reen_jax.tune import charts


def pair(size):
    photo = support.captures(size)[0].reference()
    return images.from_unit(images.to_unit(photo) * 0.9 + np.random.default_rng(0).normal(0, 0.04, photo.shape)), photo


@pytest.mark.parametrize("size", [(32, 48), (1100, 1000)])
def test_psnr_and_ssim_match_scikit_image(size):
    a, b = pair(size)
    ssim = skimage.metrics.structural_similarity(
        a, b, channel_axis=-1, gaussian_weights=True, use_sample_covariance=False
    )
    assert metrics.over_frame(metrics.ssim, a, b) == pytest.approx(ssim, abs=1e-4)
    for deep in (a, a.astype(np.uint16) * 257):
        assert metrics.over_frame(metrics.psnr, deep, b) == pytest.approx(
            skimage.metrics.peak_signal_noise_ratio(b, a), abs=1e-3
        )


def test_histogram_correlation_matches_opencv():
    a, b = pair((96, 160))
    scores = [
        cv2.compareHist(*(cv2.calcHist([i], [c], None, [256], [0, 256]) for i in (a, b)), cv2.HISTCMP_CORREL)
        for c in range(3)
    ]
    assert metrics.histogram_correlation(a, b) == pytest.approx(np.mean(scores), abs=1e-6)


def test_weighted_ssim_is_ssim_at_powers_of_one_and_clamps_opposite_structure():
    a, b = map(images.to_unit, pair((32, 48)))
    assert metrics.weighted_ssim(a, b, (1, 1, 1)) == pytest.approx(float(metrics.ssim(a, b)), abs=1e-4)
    assert metrics.weighted_ssim(a, b) < metrics.ssim(a, b)
    noise = np.random.default_rng(0).random(a.shape, np.float32)
    assert metrics.weighted_ssim(noise, 1 - noise) == pytest.approx(0, abs=1e-6)


def test_colour_loss_sees_a_cast_but_not_fine_detail():
    grey = np.full((1, 32, 32, 3), 0.5, np.float32)
    assert losses.colour(grey + 0.1, grey) == pytest.approx(0.01, rel=1e-4)
    assert losses.colour(grey + 0.1 * (-1) ** np.arange(32)[:, None], grey) < 1e-6


@support.needs_shared
def test_vgg_matches_pytorch():
    recorded = np.load(support.SHARED / "pretrained/vgg16.npz")
    blocks = sorted(set(recorded) - {"image"})
    computed = vgg.features(vgg.load(), images.to_unit(recorded["image"])[None])
    for name, features in zip(blocks, computed, strict=True):
        assert np.abs(features[0] - recorded[name]).max() <= 1e-3 * np.abs(recorded[name]).max()


def test_missing_vgg_weights_stop_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"download model\.safetensors"):
        vgg.load(str(tmp_path))


def test_ciede2000_matches_scikit_image():
    a, b = np.random.default_rng(0).random((2, 500, 3), np.float32)
    expected = skimage.color.deltaE_ciede2000(skimage.color.rgb2lab(a), skimage.color.rgb2lab(b))
    np.testing.assert_allclose(charts.ciede2000(charts.srgb_to_lab(a), charts.srgb_to_lab(b)), expected, atol=0.03)


def measure(term, image, **marked):
    regions = marks.regions(marks.Marks(**marked), Geometry(), image.shape, "test")
    planes = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)[..., [0, 1, 1, 2]]
    view = views.make(planes, images.from_unit(image, np.uint16), None, regions, 26)
    value, gradient = jax.jit(jax.value_and_grad(term))(view.capture.start, view.target)
    assert np.isfinite(gradient).all()
    return float(value)


def test_colour_error_finds_the_patches_of_a_chart_upside_down():
    chart = np.rot90(images.to_unit(charts.COLORCHECKER_SRGB).reshape(4, 6, 3).repeat(20, 0).repeat(20, 1), 2).copy()
    corners = [(110, 70), (10, 70), (10, 10), (110, 10)]
    assert measure(charts.colour_error, chart, colorchecker=corners) < 0.01
    assert measure(charts.colour_error, chart * np.float32([0.8, 1, 1]), colorchecker=corners) > 5


def test_noise_is_relative_to_the_patchs_level():
    flat = np.float32(np.random.default_rng(0).normal(0.5, 0.01, (80, 120, 3)))
    for gain in (1, 0.5):
        assert measure(charts.noise, flat * gain, flat=(10, 10, 50, 50)) == pytest.approx(2, rel=0.05)


def test_edge_width_and_overshoot_of_a_planted_edge():
    rows, columns = np.indices((80, 120))
    distance = (columns - 60) * np.cos(0.1) + (rows - 40) * np.sin(0.1)
    edge = np.float32(0.5 + 0.2 * scipy.special.erf(distance / 1.5 / 2**0.5))[..., None].repeat(3, -1)
    sharpened, box = edge + 1.5 * (edge - cv2.GaussianBlur(edge, (0, 0), 2)), (40, 20, 80, 60)
    width = measure(charts.edge_width, edge, edge=box)
    assert width == pytest.approx(1.5 * (2 * np.pi) ** 0.5, rel=0.1)
    assert measure(charts.edge_width, sharpened, edge=box) < 0.7 * width
    assert measure(charts.overshoot, edge, edge=box) < 0.5 < 8 < measure(charts.overshoot, sharpened, edge=box)
