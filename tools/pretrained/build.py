"""Build the pretrained readers: python tools/pretrained/build.py DATA_DIRECTORY [NAME...]

The directory holds mnist/ (the IDX files), usps.npz, uji.npz and fonts/ (handwriting fonts), which
docs/pretrained.md credits. The script needs OpenCV, scikit-image, and these Debian packages:

    fonts-b612 fonts-bebas-neue fonts-cantarell fonts-comic-neue fonts-crosextra-carlito
    fonts-dejavu-core fonts-dejavu-extra fonts-dosis fonts-inconsolata fonts-lato fonts-liberation
    fonts-ocr-b fonts-open-sans fonts-opendin fonts-roadgeek fonts-roboto-unhinted
    fonts-routed-gothic fonts-yanone-kaffeesatz
"""

import sys
from pathlib import Path

from joblib import Parallel, delayed

import ivnet
from field_generator import FieldGenerator
from glyphs import load_glyphs
from ivnet._utils.context import ExecutionContext
from ivnet._utils.threads import count_threads
from ivnet.pretrained import READER_PATHS
from pretraining import train_reader
from texts import PROFILES

FIELDS_PER_SEED = 12_000
SEED_COUNTS = {"digits": 13, "alphanumeric": 11}


def generate_fields(name, glyphs, seed):
    generator = FieldGenerator(PROFILES[name], glyphs, seed)
    return [generator.generate_field() for _ in range(FIELDS_PER_SEED)]


def main(data_directory, *names):
    glyphs = load_glyphs(Path(data_directory))
    for name in names or READER_PATHS:
        tasks = (delayed(generate_fields)(name, glyphs, seed) for seed in range(SEED_COUNTS[name]))
        held_out, *batches = Parallel(-1)(tasks)
        fields = [field for batch in batches for field in batch]
        context = ExecutionContext(count_threads(None))
        ivnet.save(train_reader(PROFILES[name], fields, held_out, context), READER_PATHS[name])
        print(f"{READER_PATHS[name]}: {READER_PATHS[name].stat().st_size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
