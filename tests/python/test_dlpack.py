"""Arrays of 16-bit floats and in any order of memory, through DLPack and from NumPy."""

import ctypes
import unittest

import lockstep
import numpy as np
from support import Case, inputs, layer

FLOAT, BFLOAT, FLOAT8 = 2, 4, 10  # DLPack's codes of types.


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
    )


new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Producer:
    """Exports the memory of an array of unsigned integers as numbers of the type `code`."""

    def __init__(self, bits, code):
        sizes = ctypes.c_int64 * bits.ndim
        self.bits = bits
        self.tensor = ManagedTensor(
            data=bits.ctypes.data - 64,
            byte_offset=64,
            device=(1, 0),
            ndim=bits.ndim,
            code=code,
            bits=8 * bits.itemsize,
            lanes=1,
            shape=sizes(*bits.shape),
            strides=sizes(*(stride // bits.itemsize for stride in bits.strides)),
        )

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, stream=None):
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor", None)


# A sign, a fraction, the largest FP16 power of two, and one that FP16 holds as a subnormal.
VALUES = np.array([[1, -2.5, 0], [0.15625, 32768, 2.0**-20]], np.float32).reshape(2, 3, 1, 1)
BF16 = np.array([[0x3F80, 0xC020, 0], [0x3E20, 0x4700, 0x3580]], np.uint16).reshape(VALUES.shape)
FP16 = np.array([[0x3C00, 0xC100, 0], [0x3100, 0x7800, 0x0010]], np.uint16).reshape(VALUES.shape)


def forms():
    for bits, code in (BF16, BFLOAT), (FP16, FLOAT):
        yield Producer(bits, code)
        yield Producer(np.asfortranarray(bits), code)
        yield Producer(bits.repeat(2, 1)[:, ::2], code)
        yield Producer(bits[::-1].copy()[::-1], code)
        yield [Producer(row, code) for row in bits]
    for dtype in "<f2", ">f2", ">f4", ">f8":
        yield VALUES.astype(dtype)
        yield np.asfortranarray(VALUES, dtype)


class DlpackTest(Case):
    def setUp(self):
        super().setUp()
        self.text = "force_backward: true " + inputs(x=VALUES.shape) + layer("y", "Power", "x")
        self.plain = self.net(self.text)
        self.files = self.write("deploy.prototxt", self.text), None

    def expect_values(self, take):
        for number, form in enumerate(forms()):
            with self.subTest(number):
                np.testing.assert_array_equal(take(form), VALUES)

    def test_sessions_and_pipelines(self):
        for runner in (
            lockstep.Session(lockstep.Model(*self.files)),
            lockstep.Pipeline(*self.files, devices=[None]),
        ):
            self.expect_values(lambda x, runner=runner: runner.run({"x": x})["y"])

    def test_forward_and_backward(self):
        self.expect_values(lambda x: self.plain.forward(x=x)["y"])
        self.expect_values(lambda x: self.plain.forward_all(x=x)["y"])
        self.expect_values(lambda x: self.plain.backward(y=x)["x"])

    def test_blobs(self):
        for part in "data", "diff":

            def assign(x, part=part):
                setattr(self.plain.blobs["x"], part, 0)
                setattr(self.plain.blobs["x"], part, x)
                return getattr(self.plain.blobs["x"], part)

            self.expect_values(assign)

    def test_fed_batches(self):
        net = self.solver(self.text).net

        def feed(x):
            net.feed([{"x": x}])
            return net.forward()["y"]

        self.expect_values(feed)

    def test_memory_data(self):
        size = "memory_data_param { batch_size: 2 channels: 3 height: 1 width: 1 }"
        net = self.net(layer("data", "MemoryData", "", "x y", size))

        def give(x):
            net.set_input_arrays(x, Producer(BF16[:, 0, 0, 0], BFLOAT))
            np.testing.assert_array_equal(net.forward()["y"].ravel(), [1, 0.15625])
            return net.blobs["x"].data

        self.expect_values(give)

    def test_io(self):
        io, image = lockstep.io, Producer(BF16[..., 0], BFLOAT)
        self.expect_values(lambda x: io.blobproto_to_array(io.array_to_blobproto(x)))
        for result in (
            io.datum_to_array(io.array_to_datum(image)),
            io.resize_image(image, (2, 3), 0),
            io.oversample([image], (2, 3))[0],
            io.Transformer({"x": (1, 1, 2, 3)}).preprocess("x", image),
        ):
            np.testing.assert_array_equal(result, VALUES[..., 0])

    def test_a_scalar_and_an_empty_tensor(self):
        self.plain.blobs["x"].data = Producer(np.array(0xC020, np.uint16), BFLOAT)
        np.testing.assert_array_equal(self.plain.blobs["x"].data, np.full(VALUES.shape, -2.5))
        empty = lockstep.io.array_to_blobproto(Producer(BF16[:0], BFLOAT))
        self.assertEqual(list(empty.shape.dim), [0, 3, 1, 1])

    def test_the_bfloat16_that_jax_gives_numpy(self):
        try:
            from ml_dtypes import bfloat16
        except ImportError:
            raise unittest.SkipTest("SKIPPED: no ml_dtypes") from None
        np.testing.assert_array_equal(self.plain.forward(x=BF16.view(bfloat16))["y"], VALUES)

    def test_another_type_is_refused_by_name(self):
        with self.refuses('"x" cannot be read through DLPack: .*dtype'):
            self.plain.forward(x=Producer(BF16.astype(np.uint8), FLOAT8))
