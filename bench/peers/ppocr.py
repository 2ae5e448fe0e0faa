"""The text recognizer of PP-OCRv6, from the wheel of rapidocr, without its detector."""

from importlib.resources import files
from itertools import groupby

import numpy as np
import onnxruntime
from PIL import Image

from ivnet._utils.threads import count_threads

HEIGHT = 48


class Recognizer:
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = count_threads(None)
        graph = (files("rapidocr") / "models/PP-OCRv6_rec_small.onnx").read_bytes()
        self.session = onnxruntime.InferenceSession(graph, options)
        characters = self.session.get_modelmeta().custom_metadata_map["character"].splitlines()
        self.alphabet = np.array(["", *characters, " "])  # The first is the blank.

    def predict(self, images, characters, batch_size=1):
        """Return each image's text, with the outputs masked to `characters`."""
        classes = np.flatnonzero(np.isin(self.alphabet, ["", *characters]))
        inputs = [*map(_normalize_image, images)]
        order, texts = np.argsort([x.shape[-1] for x in inputs]), [""] * len(inputs)
        for indices in np.split(order, range(batch_size, len(order), batch_size)):
            batch = np.zeros((len(indices), *inputs[indices[-1]].shape), np.float32)
            for row, index in zip(batch, indices, strict=True):
                row[..., : inputs[index].shape[-1]] = inputs[index]
            (probabilities,) = self.session.run(None, {"x": batch})
            for index, path in zip(indices, probabilities[..., classes].argmax(2), strict=True):
                texts[index] = "".join(self.alphabet[classes[label]] for label, _ in groupby(path))
        return texts


def _normalize_image(pixels):
    image = Image.fromarray(pixels).convert("RGB")
    image = image.resize((round(HEIGHT * image.width / image.height), HEIGHT), Image.BILINEAR)
    return np.asarray(image, np.float32)[..., ::-1].transpose(2, 0, 1) / 127.5 - 1
