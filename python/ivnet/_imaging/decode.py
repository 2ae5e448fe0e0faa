"""Converts an image in any form to pixels, as a viewer shows them, and downscales them.

Color and transparency are kept; the engine converts them to intensity, in imaging/image.cpp.
Files are always decoded at full size. A reduced JPEG decode would be faster, but its pixels could
not be reproduced from the same image as an array.

Pillow has no mode for float32 color, so an image is transformed as a list of planes: one 8-bit
Pillow image, or one float32 Pillow image for each channel.
"""

import math
import re
import struct
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from ivnet import _core
from ivnet._imaging.files import MULTIPAGE_MESSAGE, check_size, open_image, wrap_decoder_errors
from ivnet._imaging.images import MAX_UINT16, Images, rescale_pixels, validate_image
from ivnet._imaging.sources import get_file_name, is_file_source, open_stream
from ivnet._utils.types import Array

# The operation that undoes each EXIF orientation.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NOT_FINITE_MESSAGE = "contains NaN or infinity"

_PNG_BIT_DEPTH_OFFSET = 24
# The width, height and maximum value follow whitespace or comments. The group keeps the last.
_PPM_HEADER = re.compile(rb"P6(?:(?:\s|#[^\r\n]*)++(\d+)){3}\s")
_TIFF_WHITE_IS_ZERO = 0
_TIFF_PREMULTIPLIED_ALPHA = (1,)
_TIFF_SEPARATE_PLANES = 2

# An edge is a gradient of at least this fraction of the strongest.
_MIN_EDGE_STRENGTH = 1 / 8
# The crop is this many times as large as the bounding box of the edges.
_CROP_SCALE = 3


def is_image_source(value: object) -> bool:
    """Return whether `value` is one image to decode: a Pillow image, path, bytes or file object."""
    return isinstance(value, Image.Image) or is_file_source(value)


def format_source_name(source: object, index: int | None = None) -> str:
    """Return the name of an image in error messages: its path, or else its index in the batch."""
    return get_file_name(source) or ("image" if index is None else f"image at index {index}")


def decode_image(source: Any, max_side: int | None = None, index: int | None = None) -> Array:
    """Return the grayscale `(h, w)`, RGB or RGBA pixels of an array or an image source.

    An image with a side over `max_side` is downscaled, to the same pixels in every form.
    `index` names a source without a path in error messages.
    """
    if max_side is not None and max_side < 1:
        raise ValueError(f"max_side must be positive, not {max_side}")
    if isinstance(source, np.ndarray) or not is_image_source(source):
        try:
            return _downscale_array(validate_image(np.asarray(source)), max_side)
        except ValueError as error:
            raise ValueError(f"{format_source_name(source, index)}: {error}") from None
    try:
        if isinstance(source, Image.Image):
            return decode_frame(_reopen_tiff(source), max_side)
        with open_stream(source) as stream:
            image, page_frames, _ = open_image(stream, get_file_name(source))
            if len(page_frames) > 1:
                raise ValueError(MULTIPAGE_MESSAGE)
            image.seek(page_frames[0])
            return decode_frame(image, max_side)
    except Exception:
        # Entering the context for every image would add a tenth to a small file's time.
        with wrap_decoder_errors(format_source_name(source, index)):
            raise


def decode_images(sources: Iterable[Any], max_side: int | None = None) -> list[Array]:
    """Return `decode_image` of each source."""
    return [decode_image(source, max_side, index) for index, source in enumerate(sources)]


def downscale_images(images: Images, max_side: int | None) -> Images:
    """Return `images` with any larger image downscaled to `max_side`."""
    if max_side is None or images.max_side <= max_side:
        return images
    return Images(decode_images(images, max_side))


def decode_frame(image: Image.Image, max_side: int | None = None) -> Array:
    """Return the pixels of the current frame of `image`, with its EXIF orientation applied.

    Values range from 0 to 255, as uint8 or, for over 8 bits per sample, as float32.
    """
    check_size(*image.size)
    if (pixels := _decode_exact_pixels(image)) is not None:
        planes = _split_planes(pixels)
    elif image.mode[0] in "IF":
        planes = _split_planes(_decode_high_depth_gray(image))
    elif image.mode == "LAB":
        planes = [image.getchannel("L")]
    else:
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in "1L" else "RGB"
        image.load()  # A PNG may have its EXIF after its pixels.
        planes = [image if image.mode == mode else image.convert(mode)]
    if (transposition := _read_transposition(image)) is not None:
        planes = [plane.transpose(transposition) for plane in planes]
    return _merge_planes(planes if max_side is None else _downscale_planes(planes, max_side))


def _get_undecoded_file(image: Image.Image) -> IO[bytes] | None:
    """Return the file of `image`, unless it is decoded and so may have been modified."""
    return image.fp if isinstance(image, ImageFile) and image.tile else None


def _reopen_tiff(image: Image.Image) -> Image.Image:
    """Pass an undecoded TIFF through `open_image`, and skip any leading thumbnail."""
    if not (isinstance(image, TiffImageFile) and (file := _get_undecoded_file(image))):
        return image
    reopened, page_frames, _ = open_image(file, str(image.filename))
    reopened.seek(image.tell() or page_frames[0])
    return reopened


def _decode_exact_pixels(image: Image.Image) -> Array | None:
    """Decode a file from which Pillow would lose information, or else return None.

    Pillow truncates 16-bit color to 8 bits. Version 11 also loses the transparency of a grayscale
    PNG with under 8 bits per sample.
    """
    is_color = image.mode in ("RGB", "RGBA")
    is_gray_with_transparency = image.mode in "1L" and "transparency" in image.info
    if not ((is_color or is_gray_with_transparency) and (file := _get_undecoded_file(image))):
        return None
    if isinstance(image, TiffImageFile):
        return _decode_16_bit_tiff(image, file)
    if image.format == "PPM":
        return _decode_16_bit_ppm(image, file)
    return _decode_non_8_bit_png(file) if image.format == "PNG" and image.tell() == 0 else None


def _decode_non_8_bit_png(file: IO[bytes]) -> Array | None:
    file.seek(_PNG_BIT_DEPTH_OFFSET)
    if file.read(1) == b"\x08":
        return None
    import imagecodecs

    file.seek(0)
    pixels = imagecodecs.png_decode(file.read())
    if pixels.shape[2:] == (2,):  # Gray and alpha.
        pixels = pixels[..., [0, 0, 0, 1]]
    return pixels if pixels.dtype == np.uint8 else rescale_pixels(pixels, MAX_UINT16)


def _decode_16_bit_tiff(image: TiffImageFile, file: IO[bytes]) -> Array | None:
    tags = image.tag_v2
    is_premultiplied = tags.get(Tag.ExtraSamples) == _TIFF_PREMULTIPLIED_ALPHA
    if 16 not in tags.get(Tag.BitsPerSample, ()) or is_premultiplied:
        return None
    import imagecodecs

    file.seek(0)
    pixels = imagecodecs.tiff_decode(file.read(), index=image.tell())
    if tags.get(Tag.PlanarConfiguration) == _TIFF_SEPARATE_PLANES:
        pixels = np.moveaxis(pixels, 0, -1)
    return rescale_pixels(pixels[..., : len(image.getbands())], MAX_UINT16)


def _decode_16_bit_ppm(image: Image.Image, file: IO[bytes]) -> Array | None:
    file.seek(0)
    header = _PPM_HEADER.match(content := file.read())
    if not header or (max_value := int(header[1])) <= 255:
        return None
    shape = image.height, image.width, 3
    if len(content) - header.end() < 2 * math.prod(shape):
        raise OSError("image file is truncated")
    return rescale_pixels(np.ndarray(shape, ">u2", content, header.end()), max_value)


def _decode_high_depth_gray(image: Image.Image) -> Array:
    """Decode Pillow's 16-bit and 32-bit modes, which `convert` would clip."""
    tags: Any = image.tag_v2 if isinstance(image, TiffImageFile) else {}
    max_value = 255  # 32-bit samples have no standard range, so they keep their values.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        max_value = 2**12 - 1 if tags.get(Tag.BitsPerSample) == (12,) else MAX_UINT16
    values = np.asarray(image)
    if not np.isfinite(values).all():
        raise ValueError(_NOT_FINITE_MESSAGE)
    if tags.get(Tag.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO:
        values = (values.max() if image.mode == "F" else max_value) - values
    gray = rescale_pixels(values, max_value)
    if (transparent_value := image.info.get("transparency")) is None:
        return gray
    return np.dstack([gray, gray, gray, (values != transparent_value) * np.float32(255)])


def _read_transposition(image: Image.Image) -> Image.Transpose | None:
    """Return the operation that undoes a valid EXIF orientation, if Pillow has not applied it."""
    if isinstance(image, TiffImageFile):  # Pillow applies a TIFF's orientation as it decodes.
        is_pending = _get_undecoded_file(image) and Tag.Orientation in image.tag_v2
        return _TRANSPOSITIONS.get(image.tag_v2[Tag.Orientation]) if is_pending else None
    # ImageMagick stores the EXIF of a PNG as hexadecimal text, after three header lines.
    content, text = image.info.get("exif"), image.info.get("Raw profile type exif")
    if not (content or text):
        return None
    # `getexif` would add the orientation in XMP, which viewers ignore.
    exif = Image.Exif()
    try:
        exif.load(content or bytes.fromhex(str(text).split("\n", 3)[-1]))
        return _TRANSPOSITIONS.get(exif.get(Tag.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error, UserWarning):
        return None


def _downscale_array(pixels: Array, max_side: int | None) -> Array:
    if max_side is None or max(pixels.shape[:2]) <= max_side:
        return pixels
    return _merge_planes(_downscale_planes(_split_planes(_narrow_dtype(pixels)), max_side))


def _narrow_dtype(pixels: Array) -> Array:
    """Convert to uint8 or float32, so that equal values give equal pixels in any type."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    if not math.isfinite(high - low):
        raise ValueError(_NOT_FINITE_MESSAGE)
    if low >= 0 and high <= 255 and np.array_equal(pixels, as_bytes := pixels.astype(np.uint8)):
        return as_bytes
    if np.can_cast(pixels.dtype, np.float32):
        return pixels.astype(np.float32, copy=False)
    # Such values may exceed the range or the precision of float32.
    return np.asarray((pixels - low) / (high - low or 1), np.float32)


def _split_planes(pixels: Array) -> list[Image.Image]:
    """Return the planes of an `(h, w)` or `(h, w, channels)` array of uint8 or float32."""
    channels = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    if pixels.dtype == np.uint8 and len(channels) > 1:
        return [Image.fromarray(pixels)]
    return [Image.fromarray(channel) for channel in channels]


def _merge_planes(planes: list[Image.Image]) -> Array:
    return np.array(planes[0]) if len(planes) == 1 else np.dstack([*map(np.asarray, planes)])


def _downscale_planes(planes: list[Image.Image], max_side: int) -> list[Image.Image]:
    """Crop wide blank margins, which preserves a small character, and then fit `max_side`."""
    if max(planes[0].size) <= max_side:
        return planes
    left, top, right, bottom = box = _find_crop_box(planes, max_side)
    width, height = right - left, bottom - top
    if (width, height) != planes[0].size:
        planes = [plane.crop(box) for plane in planes]
    scale = min(1, max_side / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return [plane.resize(size, Image.Resampling.BOX) for plane in planes]


def _find_crop_box(planes: list[Image.Image], max_side: int) -> tuple[int, int, int, int]:
    width, height = planes[0].size
    block_size = math.ceil(max(width, height) / max_side)
    # Averaging blocks suppresses noise, and a slow change of lighting makes no edge.
    coarse = _core.compute_brightness(_merge_planes([plane.reduce(block_size) for plane in planes]))
    if min(coarse.shape) < 2:
        return 0, 0, width, height
    edges = np.hypot(*np.gradient(coarse))
    rows, columns = np.nonzero(edges > _MIN_EDGE_STRENGTH * edges.max())
    if not rows.size:
        return 0, 0, width, height
    extent = block_size * int(max(np.ptp(rows), np.ptp(columns)) + 1)
    radius = max(_CROP_SCALE * extent, max_side, 2) // 2
    y, x = (block_size * int(axis.min() + axis.max() + 1) // 2 for axis in (rows, columns))
    return max(x - radius, 0), max(y - radius, 0), min(x + radius, width), min(y + radius, height)
