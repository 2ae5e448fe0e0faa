"""Self-contained HTML pages, which hold their data and images."""

import base64
import hashlib
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ivnet.output._files import open_output

if TYPE_CHECKING:
    from ivnet._utils.types import Array

HTML_SUFFIXES = (".html", ".htm")
# An image of at most this many pixels is stored without loss, because it is shown enlarged.
_MAX_LOSSLESS_PIXELS = 64 * 64


def encode_data_url(pixels: "Array") -> str:
    """Return an image as a URL that holds it."""
    import numpy as np
    from PIL import Image

    if pixels.dtype != np.uint8:  # A 16-bit image often uses a small part of its range.
        pixels = np.interp(pixels, (pixels.min(), pixels.max()), (0, 255)).astype(np.uint8)
    image, stream = Image.fromarray(pixels), io.BytesIO()
    image.save(
        stream, "WEBP", lossless=image.width * image.height <= _MAX_LOSSLESS_PIXELS, method=1
    )
    return f"data:image/webp;base64,{base64.b64encode(stream.getvalue()).decode()}"


def write_html_page(source: Path, content: dict[str, Any], output: Path, overwrite: bool) -> None:
    """Write the page `source`, with `content` and a `key` for its storage as `{{content}}`."""
    # The browser stores the user's work under this key, which no page of other content shares.
    key = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
    text = json.dumps(content | {"key": key}).replace(
        "<", "\\u003c"
    )  # or a text could end the script
    with open_output(output, overwrite=overwrite) as file:
        file.write(source.read_bytes().replace(b"{{content}}", text.encode()))
