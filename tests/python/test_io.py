"""`io`, NetSpec and the messages."""

import importlib.util
import pickle
import unittest

import lockstep
import numpy as np
from google.protobuf import text_format
from lockstep import coord_map, io, layers, params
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
        listed = io.blobprotovector_str_to_arraylist(
            io.arraylist_to_blobprotovector_str([[1], [2]])
        )
        self.assertEqual([array.tolist() for array in listed], [[1], [2]])
        turned = noise(70, 90).T
        blob = io.array_to_blobproto(turned, -turned)
        np.testing.assert_array_equal(io.blobproto_to_array(blob, return_diff=True), -turned)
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

    def test_a_bottom_by_name_follows_the_others(self):
        loss = (
            layers.SoftmaxWithLoss(layers.Input(), bottom="label", name="loss").to_proto().layer[1]
        )
        self.assertEqual((loss.name, list(loss.bottom)), ("loss", ["Input1", "label"]))

    def test_a_crop_aligns_an_upsampled_map_with_its_image(self):
        def window(**settings):
            return {"num_output": 1, "weight_filler": {"value": 1}, **settings}

        n = lockstep.NetSpec()
        n.x = layers.Input(shape={"dim": [1, 1, 21, 25]})
        n.a = layers.Convolution(n.x, **window(kernel_size=3, dilation=2, pad_h=6, pad_w=8))
        n.b = layers.Pooling(layers.ReLU(n.a), pool="AVE", kernel_size=3, stride=2, pad=1)
        n.up = layers.Deconvolution(n.b, convolution_param=window(kernel_size=5, stride=2))
        n.out = coord_map.crop(n.up, n.x)
        n.again = coord_map.crop(n.up, n.out)
        dot = np.zeros((21, 25))
        dot[10, 12] = 1
        blobs = self.net(str(n.to_proto())).forward(["out"], x=dot)
        spot = blobs["out"][0, 0]
        self.close([np.average(axis, weights=spot) for axis in np.indices(dot.shape)], [10, 12])
        self.close(blobs["again"], blobs["out"])
        for words, (source, target) in {
            "cannot scale": (n.b, n.x),
            "Pad an earlier": (n.x, n.a),
            "between pixels": (layers.Pooling(n.a, kernel_size=2), n.x),
            "no common one": (layers.InnerProduct(n.x), n.x),
        }.items():
            with self.refuses(words):
                coord_map.crop(source, target)

    def test_a_spec_takes_paths_and_names_a_wrong_choice(self):
        [data] = layers.Data(source=self.folder, backend="LMDB").to_proto().layer
        self.assertEqual(data.data_param.source, str(self.folder))
        with self.refuses('backend is one of .*LMDB.*, not "lmdb"'):
            layers.Data(backend="lmdb").to_proto()
