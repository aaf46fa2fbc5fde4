"""`io`, NetSpec and the messages."""

import importlib.util
import pickle
import unittest

import lockstep
import numpy as np
from google.protobuf import text_format
from lockstep import io, layers, params
from lockstep.proto import caffe_pb2
from support import Case, noise


class IoTest(Case):
    def test_arrays_survive_messages(self):
        for array in (noise(2, 3, 4), np.arange(24, dtype=np.uint8).reshape(2, 3, 4)):
            datum = pickle.loads(pickle.dumps(io.array_to_datum(array, 7)))
            self.assertEqual((datum.label, bool(datum.data)), (7, array.dtype == np.uint8))
            np.testing.assert_array_equal(io.datum_to_array(datum), array)
            np.testing.assert_array_equal(
                io.blobproto_to_array(io.array_to_blobproto(array)), array
            )
        old = caffe_pb2.BlobProto(num=1, channels=2, height=1, width=1, data=[3, 4])
        self.assertEqual(io.blobproto_to_array(old).tolist(), [[[[3]], [[4]]]])

    def test_resizing_interpolates_between_pixel_centres(self):
        ramp = np.array([[[0], [4]]])
        self.assertEqual(io.resize_image(ramp, (1, 4)).ravel().tolist(), [0, 1, 3, 4])
        self.assertEqual(io.resize_image(ramp, (1, 4), 0).ravel().tolist(), [0, 0, 4, 4])

    def test_oversampling_gives_corners_centre_and_mirrors(self):
        crops = io.oversample([np.arange(16).reshape(4, 4, 1)], (2, 2))
        self.assertEqual(crops[:, 0, 0, 0].tolist(), [0, 2, 8, 10, 5, 1, 3, 9, 11, 6])

    def test_a_transformer_keeps_caffes_order(self):
        transformer = io.Transformer({"data": (1, 3, 2, 2)})
        transformer.set_transpose("data", (2, 0, 1))
        transformer.set_channel_swap("data", (2, 1, 0))
        transformer.set_raw_scale("data", 10)
        transformer.set_mean("data", np.array([1, 2, 3]))
        transformer.set_input_scale("data", 0.5)
        result = transformer.preprocess("data", np.ones((5, 4, 1)) * [1, 2, 4])
        self.close(result, np.ones((3, 2, 2)) * [[[19.5]], [[9]], [[3.5]]])
        self.close(transformer.deprocess("data", result), np.ones((2, 2, 1)) * [1, 2, 4])

    @unittest.skipUnless(importlib.util.find_spec("PIL"), "SKIPPED: no Pillow")
    def test_images_load_as_rgb_from_0_to_1(self):
        from PIL import Image

        for mode, value, wanted in (
            ("RGBA", (255, 51, 0, 9), [1, 0.2, 0]),
            ("L", 51, [0.2] * 3),
            ("I;16", 13107, [0.2] * 3),
        ):
            Image.new(mode, (3, 2), value).save(self.folder / "a.PNG")
            self.close(io.load_image(self.folder / "a.PNG"), np.ones((2, 3, 1)) * wanted)
        self.assertEqual(io.load_image(self.folder / "a.PNG", color=False).shape, (2, 3, 1))

    def test_a_spec_gives_the_prototxt(self):
        n = lockstep.NetSpec()
        n.x, n["y"] = layers.Input(shape=[{"dim": [1, 2]}, {"dim": np.array([1])}], ntop=2)
        pooled = layers.Pooling(n.x, pool=params.Pooling.AVE, kernel_size=2, include={"phase": 1})
        n.relu = layers.ReLU(pooled, in_place=True)
        n.hush = layers.Silence(n.relu, ntop=0)
        wanted = """
            layer { name: "x" type: "Input" top: ["x", "y"]
                    input_param { shape { dim: [1, 2] } shape { dim: 1 } } }
            layer { name: "Pooling1" type: "Pooling" bottom: "x" top: "Pooling1"
                    include { phase: TEST } pooling_param { pool: AVE kernel_size: 2 } }
            layer { name: "relu" type: "ReLU" bottom: "Pooling1" top: "Pooling1" }
            layer { name: "hush" type: "Silence" bottom: "Pooling1" }"""
        self.assertEqual(n.to_proto(), text_format.Parse(wanted, caffe_pb2.NetParameter()))
        with self.refuses('PoolingParameter has no field "kernel"'):
            layers.Pooling(n.x, kernel=2).to_proto()

    def test_a_spec_takes_paths_and_names_a_wrong_choice(self):
        [data] = layers.Data(source=self.folder, backend="LMDB").to_proto().layer
        self.assertEqual(data.data_param.source, str(self.folder))
        with self.refuses('backend is one of .*LMDB.*, not "lmdb"'):
            layers.Data(backend="lmdb").to_proto()
