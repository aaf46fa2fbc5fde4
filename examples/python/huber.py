"""A loss written in Python. Its param_str is where it turns from squares to absolute values."""

from collections.abc import Sequence

import lockstep as caffe
import numpy as np


class HuberLoss(caffe.Layer):
    def setup(self, bottom: Sequence[caffe.Blob], top: Sequence[caffe.Blob]) -> None:
        self.delta = float(self.param_str or 1)

    def reshape(self, bottom: Sequence[caffe.Blob], top: Sequence[caffe.Blob]) -> None:
        top[0].reshape(1)

    def forward(self, bottom: Sequence[caffe.Blob], top: Sequence[caffe.Blob]) -> None:
        error = bottom[0].data - bottom[1].data
        self.slope = np.clip(error, -self.delta, self.delta)
        top[0].data[...] = np.sum(self.slope * (error - self.slope / 2)) / bottom[0].num

    def backward(
        self,
        top: Sequence[caffe.Blob],
        propagate_down: Sequence[bool],
        bottom: Sequence[caffe.Blob],
    ) -> None:
        for blob, sign, wanted in zip(bottom, (1, -1), propagate_down, strict=True):
            if wanted:
                blob.diff[...] = sign * top[0].diff * self.slope / blob.num
