"""Python layers as they are written for Caffe, whose name they import."""

import threading

import caffe
import numpy as np


class EuclideanLoss(caffe.Layer):
    """Ignores its top's diff, as most do."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.error = bottom[0].data - bottom[1].data
        top[0].data[...] = np.sum(self.error**2) / bottom[0].num / 2

    def backward(self, top, propagate_down, bottom):
        assert propagate_down == [True, False]
        bottom[0].diff[...] = self.error / bottom[0].num


class Gain(caffe.Layer):
    """A learned factor for each channel. It can work in place."""

    def __init__(self, param):
        super().__init__(param)
        self.calls = []

    def setup(self, bottom, top):
        self.blobs.add_blob(bottom[0].channels)
        self.blobs[0].data[...] = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].data.shape)

    def forward(self, bottom, top):
        self.calls.append("forward")
        self.x = bottom[0].data.copy()
        top[0].data[...] = self.x * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.calls.append("backward")
        self.blobs[0].diff[...] += np.sum(top[0].diff * self.x, axis=0)
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * self.blobs[0].data


class Penalty(caffe.Layer):
    """Has no use for its tops' diffs: its bottom's diff is that bottom, and its blob's is 3."""

    def setup(self, bottom, top):
        if self.param_str == "blob":
            self.blobs.add_blob(1)
        for blob in top:
            blob.reshape(1)

    def forward(self, bottom, top):
        pass

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = bottom[0].data / bottom[0].num
        for blob in self.blobs:
            blob.diff[...] = 3


class Observer(caffe.Layer):
    """Has no backward."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data.max()


class Positive(caffe.Layer):
    """Keeps the rows whose target starts positive, so only its forward knows its tops' shapes."""

    def setup(self, bottom, top):
        for blob in top:
            blob.reshape(1, 2)

    def forward(self, bottom, top):
        self.rows = bottom[1].data[:, 0] > 0
        for source, blob in zip(bottom, top, strict=True):
            blob.reshape(int(self.rows.sum()), 2)
            blob.data[...] = source.data[self.rows]

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[self.rows] = top[0].diff


class Batches(caffe.Layer):
    """Gives this rank's part of batches of growing size, each made on another thread."""

    def setup(self, bottom, top):
        self._prefetch = True
        self.made = 0
        top[0].reshape(1, 3)
        top[1].reshape(1, 2)

    @staticmethod
    def batch(number):
        random = np.random.default_rng(number)
        return random.normal(size=(4 + number, 3)), random.normal(size=(4 + number, 2))

    def prefetch(self):
        assert threading.current_thread() is not threading.main_thread()
        self.next = [x[caffe.rank() :: caffe.world_size()] for x in self.batch(self.made)]
        self.made += 1

    def forward(self, bottom, top):
        for blob, values in zip(top, self.next, strict=True):
            blob.reshape(*values.shape)
            blob.data[...] = values


class Faulty(caffe.Layer):
    """Passes its bottom on, unless the last rank is in the method that param_str names."""

    def fail_in(self, method):
        if self.param_str == method and caffe.rank() == caffe.world_size() - 1:
            raise ZeroDivisionError(f"on purpose in {method}")

    def setup(self, bottom, top):
        self.fail_in("setup")

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.fail_in("forward")
        top[0].data[...] = bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.fail_in("backward")
        bottom[0].diff[...] = top[0].diff


class Stream(caffe.Layer):
    """Random batches that resume. With a param_str, it fails at that batch on the last rank."""

    def setup(self, bottom, top):
        self.draws = np.random.RandomState(caffe.rank())
        self.count = 0
        self._prefetch = self.param_str == "prefetch"

    def reshape(self, bottom, top):
        top[0].reshape(5, 3)
        top[1].reshape(5, 2)

    def prefetch(self):
        self.batch = self.draws.normal(size=(5, 5))
        self.count += 1

    def forward(self, bottom, top):
        if not self._prefetch:
            self.prefetch()
        if str(self.count) == self.param_str and caffe.rank() == caffe.world_size() - 1:
            raise OSError("a bad file")
        top[0].data[...], top[1].data[...] = self.batch[:, :3], self.batch[:, 3:]

    def state_dict(self):
        return {"draws": self.draws.get_state(), "count": np.int64(self.count)}

    def load_state_dict(self, state):
        self.draws.set_state(state["draws"])
        self.count = state["count"]
