"""A tuned CNN and a much smaller one, trained in PyTorch."""

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

BATCH_SIZE = 64


def build_block(in_channels, out_channels, kernel_size):
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False
    )
    return [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]


def build_tuned(size, n_classes, channels=1):
    return nn.Sequential(
        *build_block(channels, 32, 5), nn.MaxPool2d(2),
        *build_block(32, 64, 3), *build_block(64, 64, 3), nn.MaxPool2d(2),
        *build_block(64, 128, 3), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(128 * (size // 8) ** 2, n_classes),
    )  # fmt: skip


def build_small(size, n_classes, channels=1):
    return nn.Sequential(
        *build_block(channels, 16, 5), nn.MaxPool2d(2),
        *build_block(16, 32, 3), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(32 * (size // 4) ** 2, 128), nn.ReLU(), nn.Linear(128, n_classes),
    )  # fmt: skip


def normalize_images(images):
    """Resize each image to 32 × 32 and standardize it, with the channels first."""
    mode = "RGB" if any(image.ndim == 3 for image in images) else "L"
    resized = (Image.fromarray(image).convert(mode).resize((32, 32)) for image in images)
    x = np.stack([np.atleast_3d(np.asarray(image, np.float32)) for image in resized])
    x -= x.mean(axis=(1, 2, 3), keepdims=True)
    return np.moveaxis(x / (x.std(axis=(1, 2, 3), keepdims=True) + 1e-3), 3, 1).copy()


def to_input(images):
    """Scale uint8 images to [0, 1]. Return the result of `normalize_images` unchanged."""
    if images.ndim == 4:
        return images
    return (images[:, None] / np.float32(255)).astype(np.float32)


def distort_batch(batch, strength):
    matrices = torch.eye(2, 3) + strength * (2 * torch.rand(len(batch), 2, 3) - 1)
    grid = functional.affine_grid(matrices, batch.shape, align_corners=False)
    return functional.grid_sample(batch, grid, align_corners=False)


def train_model(build, images, labels, epochs, distortion):
    """Train with AdamW on a one-cycle schedule, with label smoothing and affine distortions."""
    torch.manual_seed(0)
    x, y = torch.from_numpy(to_input(images)), torch.as_tensor(labels)
    model = build(x.shape[2], int(y.max()) + 1, x.shape[1]).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    steps = epochs * -(-len(x) // BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for _ in range(epochs):
        for indices in torch.randperm(len(x)).split(BATCH_SIZE):
            batch = distort_batch(x[indices], distortion) if distortion else x[indices]
            scores = model(batch.contiguous(memory_format=torch.channels_last))
            optimizer.zero_grad()
            functional.cross_entropy(scores, y[indices], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def compute_outputs(model, images):
    with torch.inference_mode():
        return torch.cat([model(x) for x in torch.from_numpy(to_input(images)).split(128)]).numpy()
