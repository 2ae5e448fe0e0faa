"""Image input: every source is decoded at full size, and each model applies its own size limit."""

# Character models downscale larger images to this size, so that a training set fits in memory.
MAX_IMAGE_SIZE = 512
