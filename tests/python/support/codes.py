"""The uplink's lossy codes in plain PyTorch, written from the papers and docs/reference/federation.md.

A code takes a flat fp32 tensor, and returns what the receiver decodes. `start` is the index of the tensor's first
number in the model's buffer, since blocks begin at multiples of their size from there.
"""

import math

import torch

CHUNK = 4096


def _by_blocks(code, values, size, start):
    head = min(size - start % size, len(values))
    return torch.cat([code(block) for block in (values[:head], *values[head:].split(size)) if len(block)])


def _e3m0(block):
    magnitudes = block.abs().double()
    levels = magnitudes.max() * torch.tensor([*(2.0**-k for k in range(7)), 0], dtype=torch.float64)
    nearest = (magnitudes[:, None] - levels).abs().argmin(dim=1)  # A tie goes to the first, which is the larger.
    return levels[nearest].float() * block.sign()


def _keep_largest(chunk, one_in, code):
    kept = chunk.abs().sort(descending=True, stable=True).indices[: math.ceil(len(chunk) / one_in)]
    return torch.zeros_like(chunk).index_copy(0, kept, code(chunk[kept]))


def _two_bits(values):
    values = values.double()
    width = 1.5 * values.std() if len(values) > 1 else 0
    bins = torch.bucketize(values, values.mean() + width * torch.tensor([-1, 0, 1], dtype=torch.float64), right=True)
    return torch.stack([values[bins == each].mean() for each in range(4)])[bins].float()


def _eight_bits(values):
    scale = values.abs().max() / 127
    return (values * (1 / scale)).round() * scale if scale else values


def int4(values, start=0):
    """Streaming DiLoCo's E3M0, for uploads and downloads."""
    return _by_blocks(_e3m0, values, 256, start)


def topk_upload(values, start=0):
    """SparseLoCo's code: 64 numbers of a chunk, in 2 bits each."""
    return _by_blocks(lambda chunk: _keep_largest(chunk, 64, _two_bits), values, CHUNK, start)


def topk_download(values, start=0):
    """256 numbers of a chunk, in 8 bits each."""
    return _by_blocks(lambda chunk: _keep_largest(chunk, 16, _eight_bits), values, CHUNK, start)


# By the job's `compression`.
UPLOAD = {"int4": int4, "topk": topk_upload}
DOWNLOAD = {"int4": int4, "topk": topk_download}
DECAY = {"int4": 1.0, "topk": 0.95}


def upload(compression, delta, residual, start=0):
    """Return what the aggregator decodes of a site's delta, and the site's next residual. The first residual is 0."""
    total = delta + DECAY[compression] * residual
    decoded = UPLOAD[compression](total, start)
    return decoded, total - decoded


def download(compression, model, master, start=0):
    """Return the next model, which follows the aggregator's exact copy by one encoded delta."""
    return model + DOWNLOAD[compression](master - model, start)
