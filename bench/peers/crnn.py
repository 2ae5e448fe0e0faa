"""A convolutional and recurrent network for whole fields, trained with CTC in PyTorch."""

from itertools import groupby

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from peers.cnn import build_block, distort_batch

BATCH_SIZE = 16


class Crnn(nn.Module):
    def __init__(self, alphabet):
        super().__init__()
        self.alphabet = alphabet
        self.convolutions = nn.Sequential(
            *build_block(1, 32, 3), nn.MaxPool2d(2),
            *build_block(32, 64, 3), nn.MaxPool2d(2),
            *build_block(64, 96, 3), nn.MaxPool2d((2, 1)),
            *build_block(96, 128, 3), nn.MaxPool2d((2, 1)),
        )  # fmt: skip
        self.lstm = nn.LSTM(256, 96, bidirectional=True)
        self.dropout, self.classifier = nn.Dropout(0.2), nn.Linear(192, len(alphabet) + 1)

    def forward(self, x):
        columns = self.convolutions(x).flatten(1, 2).permute(2, 0, 1)
        return self.classifier(self.dropout(self.lstm(self.dropout(columns))[0]))


def normalize_images(images, width):
    """Resize each image to 32 × `width`, and standardize it."""
    x = np.float32([[np.asarray(Image.fromarray(image).resize((width, 32)))] for image in images])
    x -= x.mean(axis=(2, 3), keepdims=True)
    return x / (x.std(axis=(2, 3), keepdims=True) + 1e-3)


def train_model(x, texts, epochs):
    """Train with AdamW on a one-cycle schedule, with random affine distortions."""
    torch.manual_seed(0)
    x, model = torch.from_numpy(x), Crnn(sorted(set("".join(texts))))
    model = model.to(memory_format=torch.channels_last)
    labels = [
        torch.tensor([1 + model.alphabet.index(character) for character in text]) for text in texts
    ]
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    steps = epochs * -(-len(x) // BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps)
    # A field is wide, so it tolerates little rotation.
    strengths = torch.tensor([[0.1, 0.06, 0.04], [0.12, 0.15, 0.12]])
    for _ in range(epochs):
        for indices in torch.randperm(len(x)).split(BATCH_SIZE):
            batch = distort_batch(x[indices], strengths).contiguous(
                memory_format=torch.channels_last
            )
            scores, targets = model(batch).log_softmax(2), [labels[index] for index in indices]
            lengths = [len(scores)] * len(indices), [*map(len, targets)]
            optimizer.zero_grad()
            functional.ctc_loss(scores, torch.cat(targets), *lengths, zero_infinity=True).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


@torch.inference_mode()
def predict(model, x):
    paths = model(torch.from_numpy(x)).argmax(2).T.tolist()
    return [
        "".join(model.alphabet[index - 1] for index, _ in groupby(path) if index) for path in paths
    ]
