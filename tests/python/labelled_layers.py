"""A Python data layer whose labels are partly ignored."""

import lockstep
import numpy as np

IGNORED = -1
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(12, 3)).astype(np.float32)
# In passes of 4, the first labels count 1, 4 and 0, and the second ones 3, 1 and 2.
FIRST = np.float32([2, -1, -1, -1, 0, 1, 2, 1, -1, -1, -1, -1])
SECOND = np.float32([1, 0, -1, 1, -1, -1, 0, -1, 1, -1, -1, 0])


class Labelled(lockstep.Layer):
    """Goes through X and FIRST, in batches of the sizes that param_str lists."""

    def setup(self, bottom, top):
        self.sizes = [int(word) for word in self.param_str.split()]
        self.calls = self.position = 0
        top[0].reshape(1, 3)
        top[1].reshape(1)

    def forward(self, bottom, top):
        size = self.sizes[self.calls % len(self.sizes)]
        rows = np.arange(self.position, self.position + size) % len(X)
        self.calls += 1
        self.position += size
        for blob, values in zip(top, (X[rows], FIRST[rows]), strict=True):
            blob.reshape(*values.shape)
            blob.data[...] = values


class ShapedLate(lockstep.Layer):
    """Passes its bottom on, but has no reshape to say so."""

    def setup(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].reshape(*bottom[0].shape)
        top[0].data[...] = bottom[0].data
