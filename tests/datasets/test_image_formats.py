"""Files that Pillow alone decodes wrongly or rejects. It cannot encode most of them."""

import struct
import warnings
import zipfile
import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from ivnet._imaging.decode import decode_image
from ivnet.datasets import load, read_image

FOREGROUND = np.zeros((24, 16), bool)
FOREGROUND[4:20, 3:6] = FOREGROUND[17:20, 3:13] = True
GRAY = np.where(FOREGROUND, 20, 230).astype(np.uint8)
# The foreground differs from the background only in the low byte.
LOW_CONTRAST = np.where(FOREGROUND, 0x4010, 0x40F0).astype(np.uint16)
LOW_CONTRAST_COLOR = np.dstack([LOW_CONTRAST, LOW_CONTRAST + 0x100, LOW_CONTRAST + 0x2001])
SHORT = 3  # a type of TIFF tag


def encode_png(rows, bits, color_type, *extra, width=16):
    def chunk(name, content):
        body = name + content
        return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", width, len(rows), bits, color_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = (b"IHDR", header), *extra, (b"IDAT", data), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks)


def encode_tiff_directory(order, entries, next_offset=0):
    """Encode a TIFF directory from (tag, type, count, 4-byte value) entries."""
    packed = (struct.pack(order + "HHI4s", *entry) for entry in sorted(entries))
    count, end = struct.pack(order + "H", len(entries)), struct.pack(order + "I", next_offset)
    return count + b"".join(packed) + end


def encode_tiff(*frames, order="<"):
    """Each frame is its pixels, or None for no image, and a dictionary of further tags."""
    content, next_offset = b"", 0
    for pixels, tags in reversed(frames):
        if pixels is not None:
            data = pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
            data = zlib.compress(data) if tags.get(259) == 8 else data
            height, width, channels = np.atleast_3d(pixels).shape
            layout = {256: width, 257: height, 258: 8 * pixels.itemsize, 262: 1 + (channels > 1)}
            tags = layout | {273: 8 + len(content), 277: channels, 279: len(data)} | tags
            content += data + bytes(len(data) % 2)
        entries = [(tag, SHORT, 1, struct.pack(order + "H", value)) for tag, value in tags.items()]
        content, next_offset = (
            content + encode_tiff_directory(order, entries, next_offset),
            8 + len(content),
        )
    return (
        (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(order + "I", next_offset) + content
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image"


def read_pixels(path, content=None):
    """Return the pixels at `path`, and assert that repeated reads via Pillow match them."""
    if content is not None:
        path.write_bytes(content)
    pixels = decode_image(path)
    with Image.open(path) as opened:
        for _ in range(2):
            assert_array_equal(decode_image(opened), pixels, strict=True)
    return pixels


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "malformed_entry",
    [(282, 2, 3, b"72\0"), (271, SHORT, 1, b"\7"), (296, 7, 4, b"inch"), (34665, 2, 2, b"x")],
    ids=["resolution as text", "maker as a number", "unit as bytes", "pointer as text"],
)
def test_only_the_orientation_is_taken_from_exif(path, file_format, malformed_entry):
    exif = b"Exif\0\0II*\0\x08\0\0\0" + encode_tiff_directory(
        "<", [(274, SHORT, 1, b"\6"), malformed_entry]
    )
    Image.fromarray(np.rot90(GRAY)).save(path, file_format, exif=exif)
    assert_array_equal(np.atleast_3d(read_pixels(path))[..., 0] < 128, FOREGROUND)


def test_malformed_metadata_is_ignored(path):
    tags = [(274, SHORT, 1, b"\6"), (282, 7, 1, b"H"), (296, SHORT, 1, b"\2")]
    exif = b"Exif\0\0II*\0\x08\0\0\0" + encode_tiff_directory("<", tags)
    Image.fromarray(np.rot90(GRAY)).save(path, "JPEG", exif=exif)
    assert_array_equal(read_image(path) < 128, FOREGROUND)
    path.write_bytes(encode_tiff((np.rot90(GRAY), {274: 6, 700: 1, 34665: 60000})))
    assert_array_equal(read_image(path), GRAY)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
def test_unreadable_exif_leaves_image_unchanged(path, file_format):
    Image.fromarray(GRAY).save(path, file_format, exif=b"Exif\0\0not a directory")
    assert_array_equal(read_image(path) < 128, FOREGROUND)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_transparent_gray_at_any_bit_depth(path, bits):
    pixel_bits = np.zeros((24, 16, bits), np.uint8)
    pixel_bits[..., -1] = ~FOREGROUND
    rows = np.packbits(pixel_bits.reshape(24, -1), axis=1)
    pixels = read_pixels(path, encode_png(rows, bits, 0, (b"tRNS", b"\0\1")))
    assert_array_equal(pixels[..., 3], 255 * FOREGROUND)


def test_transparent_16_bit_color(path):
    background = LOW_CONTRAST_COLOR[0, 0].astype(">u2").tobytes()
    pixels = read_pixels(
        path, encode_png(LOW_CONTRAST_COLOR.astype(">u2"), 16, 2, (b"tRNS", background))
    )
    assert_array_equal(pixels[..., 3], 255 * FOREGROUND)


@pytest.mark.parametrize(
    ("color_type", "stored", "expected"),
    [(2, [0, 1, 2], [0, 1, 2]), (4, [0, 2], [0, 0, 0, 2]), (6, [0, 1, 2, 1], [0, 1, 2, 1])],
    ids=["RGB", "gray and alpha", "RGBA"],
)
def test_16_bit_png_keeps_full_precision(path, color_type, stored, expected):
    pixels = read_pixels(
        path, encode_png(LOW_CONTRAST_COLOR[..., stored].astype(">u2"), 16, color_type)
    )
    assert_allclose(pixels, LOW_CONTRAST_COLOR[..., expected] / 257, rtol=1e-6)


def test_large_rotated_16_bit_color_image_keeps_full_precision(path):
    large = np.rot90(LOW_CONTRAST).repeat(4, axis=0).repeat(4, axis=1)
    exif = b"eXIf", b"II*\0\x08\0\0\0" + encode_tiff_directory("<", [(274, SHORT, 1, b"\6")])
    path.write_bytes(encode_png(np.dstack([large] * 3).astype(">u2"), 16, 2, exif, width=96))
    assert_allclose(read_image(path, max_side=24), LOW_CONTRAST / 257, rtol=1e-6)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compression", [1, 8])
def test_16_bit_color_tiff_keeps_full_precision(path, order, compression):
    page = np.rot90(LOW_CONTRAST_COLOR), {259: compression, 274: 6}
    for frames in [page], [(THUMBNAIL, {254: 1}), page]:
        pixels = read_pixels(path, encode_tiff(*frames, order=order))
        assert_allclose(pixels, LOW_CONTRAST_COLOR / 257, rtol=1e-6)


@pytest.mark.parametrize("planar_config", ["contig", "separate"])
def test_16_bit_color_tiff_may_have_lzw_and_separate_planes(path, planar_config):
    samples = np.moveaxis(LOW_CONTRAST_COLOR, 2, 0 if planar_config == "separate" else 2).copy()
    options = {"photometric": "rgb", "compression": "lzw", "predictor": True}
    content = imagecodecs.tiff_encode(samples, planarconfig=planar_config, **options)
    assert_allclose(read_pixels(path, content), LOW_CONTRAST_COLOR / 257, rtol=1e-6)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compression", [1, 8])
def test_16_bit_white_is_zero_tiff_is_inverted(path, order, compression):
    path.write_bytes(encode_tiff((65535 - LOW_CONTRAST, {259: compression, 262: 0}), order=order))
    try:
        Image.open(path).close()
    except UnidentifiedImageError:  # Pillow 11 does not support the big-endian variant.
        with pytest.raises(ValueError, match="that ivnet decodes"):
            read_image(path)
    else:
        assert_allclose(read_pixels(path), LOW_CONTRAST / 257, rtol=1e-6)


@pytest.mark.parametrize("file_format", ["PNG", "PPM", "TIFF"])
def test_truncated_16_bit_color_file_is_rejected(path, file_format):
    samples = np.random.default_rng(0).integers(0, 2**16, (24, 16, 3)).astype(">u2")
    content = {
        "PNG": encode_png(samples, 16, 2)[:-200],
        "PPM": b"P6 # comment 1\n16 24 65535\n" + samples.tobytes()[:-200],
        "TIFF": encode_tiff((samples, {273: 1000})),
    }
    path.write_bytes(content[file_format])
    with pytest.raises(ValueError, match="damaged"):
        read_image(path)


def test_modified_pillow_image_is_not_reread_from_its_file(path):
    path.write_bytes(encode_png(LOW_CONTRAST_COLOR.astype(">u2"), 16, 2))
    with Image.open(path) as image:
        image.paste((1, 2, 3), (0, 0, *image.size))
        assert (decode_image(image) == (1, 2, 3)).all()


def test_orientation_is_read_from_imagemagick_text_chunk(path):
    exif = b"Exif\0\0II*\0\x08\0\0\0" + encode_tiff_directory("<", [(274, SHORT, 1, b"\6")])
    png_text = PngInfo()
    png_text.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n" + exif.hex("\n", 8))
    Image.fromarray(np.rot90(GRAY)).save(path, "PNG", pnginfo=png_text)
    assert_array_equal(read_pixels(path), GRAY)


@pytest.mark.parametrize("max_value", [1023, 65535])
@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 1), (b"P6", 3)])
def test_high_depth_netpbm_keeps_full_precision(path, max_value, magic, channels):
    samples = np.dstack([np.where(FOREGROUND, 1000, 1001)] * channels).squeeze()
    content = b"%s 16 24 %d\n" % (magic, max_value) + samples.astype(">u2").tobytes()
    assert_allclose(read_pixels(path, content), 255 * samples / max_value, atol=0.003)


PAGE, THUMBNAIL = (GRAY, {}), GRAY[::4, ::4]


@pytest.mark.parametrize(
    "frames",
    [
        [PAGE, (THUMBNAIL, {254: 1})],
        [(THUMBNAIL, {254: 1}), PAGE],
        [PAGE, (THUMBNAIL, {255: 2}), (GRAY, {254: 4, 262: 4})],
        [PAGE, (None, {259: 6, 513: 8, 514: 0})],
    ],
    ids=["last", "first", "old tag and a mask", "EXIF's"],
)
def test_thumbnail_is_not_counted_as_page(path, frames):
    assert_array_equal(read_pixels(path, encode_tiff(*frames)), GRAY)
    path.write_bytes(encode_tiff(*frames, PAGE))
    with pytest.raises(ValueError, match="several pages"):
        read_image(path)


@pytest.mark.parametrize("extension", ["pcx", "tga", "sgi", "jp2", "dds", "dib", "qoi", "avif"])
def test_rarer_formats_are_decoded(tmp_path, extension):
    for name in "a/1.png", f"b/1.{extension}":
        (tmp_path / name).parent.mkdir()
        Image.fromarray(GRAY).convert("RGB").save(tmp_path / name)
    assert_array_equal(load(tmp_path).samples < 128, [FOREGROUND, FOREGROUND])


def write_other_format(path, file_format):
    if file_format == "npy":
        with path.open("wb") as file:
            np.save(file, GRAY)
    elif file_format == "xlsx":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("xl/workbook.xml", "<workbook/>")
    elif file_format in ("pdf", "eps"):
        Image.fromarray(GRAY).save(path, file_format)
    else:
        path.write_bytes(
            b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" if file_format == "heic" else b"<svg/>"
        )


@pytest.mark.parametrize(
    ("file_format", "name", "cause"),
    [
        ("pdf", "a.pdf", "is a PDF"),
        ("pdf", "a.png", "is a PDF"),
        ("heic", "a.heic", "is a HEIC"),
        ("heic", "a.jpg", "is a HEIC"),
        ("eps", "a.eps", "is a PostScript"),
        ("npy", "a.npy", "is a NumPy array"),
        ("xlsx", "a.xlsx", "is a workbook"),
        ("text", "a.svg", r"is a \.svg file, which ivnet does not decode"),
        ("text", "a.txt", "is not an image"),
    ],
)
def test_valid_file_of_other_format_is_not_reported_as_corrupt(tmp_path, file_format, name, cause):
    write_other_format(tmp_path / name, file_format)
    with pytest.raises(ValueError, match=f"{name}: {cause}"):
        read_image(tmp_path / name)


def test_reading_never_changes_the_warning_filters(path, monkeypatch):
    Image.fromarray(GRAY).save(path, "BMP")
    recorded_filters, decode = [], Image.open

    def record_call(*arguments, **options):
        recorded_filters.append(list(warnings.filters))
        return decode(*arguments, **options)

    monkeypatch.setattr(Image, "open", record_call)
    read_image(path)
    assert recorded_filters == [warnings.filters]


@pytest.mark.parametrize(
    ("name", "tags"),
    [("a.nef", {}), ("a.tif", {254: 1, 330: 8}), ("a.tif", {50706: 1})],
    ids=["extension", "thumbnail with nested images", "DNG version"],
)
def test_camera_raw_file_is_not_read_from_its_thumbnail(tmp_path, name, tags):
    (tmp_path / name).write_bytes(encode_tiff((THUMBNAIL, tags)))
    with pytest.raises(ValueError, match=f"{name}: is a camera raw file"):
        read_image(tmp_path / name)
    with Image.open(tmp_path / name) as image, pytest.raises(ValueError, match="camera raw"):
        decode_image(image)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation_in_xmp_is_ignored(path, file_format):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    png_text = PngInfo()
    png_text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    Image.fromarray(GRAY).save(path, file_format, xmp=xmp, pnginfo=png_text, tiffinfo={700: xmp})
    assert_array_equal(np.atleast_3d(read_pixels(path))[..., 0] < 128, FOREGROUND)


def test_file_object_keeps_its_position_and_must_be_binary(path):
    Image.fromarray(GRAY).save(path, "PNG")
    with path.open("rb") as file:
        file.read(5)
        assert_array_equal(read_image(file), GRAY)
        assert file.tell() == 5
    with path.open(encoding="latin-1") as file, pytest.raises(ValueError, match="mode 'rb'"):
        read_image(file)
