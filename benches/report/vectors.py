"""The descriptors and embeddings behind the figures of serving and of indexes."""

from __future__ import annotations

import numpy as np

import workloads

#: Nothing was tuned on `sift` and `word_pieces`.
NAMES = ["sift", "daisy", "embeddings", "word_pieces", "tokens"]


def vectors(name: str) -> np.ndarray:
    return workloads.Workload(getattr(workloads, name), k=0, iterations=0).data().astype(np.float32)


def described(name: str) -> str:
    return "{}, {:,} x {}".format(name, *vectors(name).shape)
