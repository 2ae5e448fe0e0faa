import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image

from ivnet import GaborFeatures, NeocognitronFeatures
from ivnet.datasets import read_image

FOREGROUND = np.zeros((24, 16), bool)
FOREGROUND[4:20, 3:6] = FOREGROUND[17:20, 3:13] = True
GRAY = np.where(FOREGROUND, 20, 230).astype(np.uint8)


def save_image(pil_image, path, **options):
    pil_image.save(path, **options)
    return path


@pytest.mark.parametrize(
    ("extension", "mode"),
    [
        *((extension, "L") for extension in ["png", "bmp", "tif", "gif", "pgm"]),
        *(("png", mode) for mode in ["RGB", "RGBA", "LA", "P"]),
        ("tif", "CMYK"),
    ],
)
def test_formats_and_modes_give_the_same_grayscale(tmp_path, extension, mode):
    image = read_image(save_image(Image.fromarray(GRAY).convert(mode), tmp_path / f"a.{extension}"))
    assert image.dtype == np.uint8
    np.testing.assert_array_equal(image, GRAY)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.tuples(*[st.integers(0, 255)] * 3), st.sampled_from(["RGBA", "LA", "P"]), st.booleans())
def test_any_foreground_on_a_transparent_canvas_is_visible(
    tmp_path_factory, color, mode, is_inverted
):
    foreground = ~FOREGROUND if is_inverted else FOREGROUND
    pil_image = Image.new("RGBA", (16, 24), color)
    pil_image.putalpha(Image.fromarray(foreground).convert("L"))
    image = read_image(
        save_image(pil_image.convert(mode), tmp_path_factory.getbasetemp() / "foreground.png"),
        colour=False,
    )
    (foreground_value,), (background_value,) = (
        np.unique(image[foreground]),
        np.unique(image[~foreground]),
    )
    assert abs(int(foreground_value) - int(background_value)) >= 127


@pytest.mark.parametrize("scan", [GRAY, 255 - GRAY])
def test_transparent_corners_take_the_background_intensity(tmp_path, scan):
    alpha = np.full_like(scan, 255)
    alpha[:2, :2] = 0
    pil_image = Image.fromarray(np.dstack([np.where(alpha, scan, 0), alpha]))
    np.testing.assert_array_equal(
        read_image(save_image(pil_image, tmp_path / "a.png"), colour=False), scan
    )


def test_empty_canvas_is_blank(tmp_path):
    assert np.ptp(read_image(save_image(Image.new("RGBA", (5, 5)), tmp_path / "a.png"))) == 0


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize("values", [(3000, 60000), (300, 400)])
def test_16_bit_values_are_not_clipped(tmp_path, extension, values):
    samples = np.where(FOREGROUND, *values).astype(np.uint16)
    image = read_image(save_image(Image.fromarray(samples), tmp_path / f"a.{extension}"))
    np.testing.assert_allclose(image, samples / 257, rtol=1e-6)


def test_16_bit_transparent_value_is_applied(tmp_path):
    pil_image = Image.fromarray(np.where(FOREGROUND, 0, 1).astype(np.uint16))
    image = read_image(save_image(pil_image, tmp_path / "a.png", transparency=1), colour=False)
    np.testing.assert_array_equal(image, np.where(FOREGROUND, 0, 255))


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, GRAY[:, ::-1]),
        (3, np.rot90(GRAY, 2)),
        (4, GRAY[::-1]),
        (5, GRAY.T),
        (6, np.rot90(GRAY)),
        (7, np.rot90(GRAY, 2).T),
        (8, np.rot90(GRAY, -1)),
    ],
)
def test_exif_orientation_is_applied(tmp_path, extension, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(Image.fromarray(stored), tmp_path / f"a.{extension}", exif=exif)
    np.testing.assert_array_equal(read_image(path) < 128, FOREGROUND)


def test_small_character_in_a_large_photo_keeps_its_detail(tmp_path):
    lighting = np.linspace(150, 220, 4000, dtype=np.float32)
    photo = (lighting + np.random.default_rng(0).integers(-8, 9, (3000, 4000))).astype(np.uint8)
    photo[300:396, 3000:3064][np.kron(FOREGROUND, np.ones((4, 4), bool))] = 30
    image = read_image(save_image(Image.fromarray(photo), tmp_path / "a.jpg"), max_side=512)
    assert max(image.shape) <= 512
    assert np.ptp(np.nonzero(image < 100)[0]) + 1 >= 32  # of 64; plain shrinking leaves 8


def test_large_character_is_downscaled_without_cropping(tmp_path):
    path = save_image(
        Image.fromarray(np.kron(GRAY, np.ones((50, 50), np.uint8))), tmp_path / "a.png"
    )
    np.testing.assert_array_equal(read_image(path, max_side=24), GRAY)


@pytest.mark.parametrize("size", [(2000, 1), (1, 2000), (900, 900)])
def test_large_blank_or_thin_images(tmp_path, size):
    image = read_image(save_image(Image.new("L", size, 7), tmp_path / "a.png"), max_side=512)
    assert max(image.shape) == 512
    assert (image == 7).all()


def test_multipage_image_is_rejected(tmp_path):
    page = Image.fromarray(GRAY)
    with pytest.raises(ValueError, match=r"a\.tif: holds several pages"):
        read_image(save_image(page, tmp_path / "a.tif", save_all=True, append_images=[page]))


def test_preview_frame_is_ignored(tmp_path):
    options = {"format": "MPO", "save_all": True, "append_images": [Image.new("L", (8, 8))]}
    path = save_image(Image.fromarray(GRAY), tmp_path / "a.jpg", **options)
    np.testing.assert_array_equal(read_image(path) < 128, FOREGROUND)


@pytest.mark.parametrize("size", [9000, 10_000, 1_000_000])
def test_excess_pixel_count_is_rejected_from_header(tmp_path, size):
    path = save_image(Image.fromarray(GRAY), tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", size, size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(ValueError, match="limit of 80,000,000 pixels"):
        read_image(path)


@pytest.mark.parametrize("extension", ["png", "jpg", "bmp", "tif"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.6])
def test_truncated_image_error_names_the_file(tmp_path, extension, fraction):
    path = save_image(Image.fromarray(GRAY), tmp_path / f"cut.{extension}")
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(ValueError, match=rf"cut\.{extension}: .*damaged"):
        read_image(path)


def test_declared_chunk_length_allocates_no_memory(tmp_path):
    path = save_image(Image.fromarray(GRAY), tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[content.index(b"IDAT") - 4] = 0x7F
    path.write_bytes(content)
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(read_image(path), GRAY)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def make_red_on_green():
    return Image.fromarray(
        np.where(FOREGROUND[..., None], (255, 0, 0), (0, 130, 0)).astype("u1")
    ), {}


def make_rotated_image():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(GRAY)), {"exif": exif}


def make_transparent_color():
    black = np.where(FOREGROUND[..., None], (0, 0, 0), (0, 0, 1)).astype("u1")
    return Image.fromarray(black), {"transparency": (0, 0, 1)}


@pytest.mark.parametrize("features", [NeocognitronFeatures(max_planes=8), GaborFeatures()])
@pytest.mark.parametrize(
    "make_image", [make_red_on_green, make_rotated_image, make_transparent_color]
)
def test_image_is_invariant_to_input_type(tmp_path, features, make_image):
    pil_image, options = make_image()
    path = save_image(pil_image, tmp_path / "a.png", **options)
    expected = features.fit([GRAY, GRAY.T]).transform([GRAY])
    with Image.open(path) as opened:
        for X in path, [str(path)], opened, [opened], [read_image(path)]:
            np.testing.assert_allclose(features.transform(X), expected, atol=1e-3)
