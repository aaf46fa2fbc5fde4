"""The layers of other forks, and the settings that a NetSpec takes directly."""

import lockstep
import numpy as np
from lockstep import coord_map, layers
from lockstep.proto import caffe_pb2
from support import PROGRAMS, Case, inputs, layer, noise, run

X = noise(2, 6, 3, 3)


def field(number, payload):
    """A field of Protobuf's wire format that holds bytes or a message."""

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    return varint(number << 3 | 2) + varint(len(payload)) + payload


def stored_layer(name, arrays, number, settings):
    own = caffe_pb2.LayerParameter(name=name, blobs=map(lockstep.io.array_to_blobproto, arrays))
    return field(100, own.SerializeToString() + field(number, settings))


class ForksTest(Case):
    def test_a_net_runs_with_weights_whose_settings_have_the_forks_numbers(self):
        scale, filters, mean = noise(6), noise(6, 1, 1, 1), noise(6, seed=1)
        path = self.folder / "fork.caffemodel"
        path.write_bytes(
            stored_layer("norm", [scale], 206, b"\x08\x00\x18\x00")
            + stored_layer("shared", [np.float32(3)], 149, b"\x08\x01")
            + stored_layer("shuffle", [], 164, b"\x08\x02")
            + stored_layer("depthwise", [filters], 106, b"\x08\x06")
            + stored_layer("bias", [mean], 161, b"")
            + stored_layer("up", [], 150, b"\x08\x02")  # Lockstep's 150 is roi_pooling_param.
        )
        by_position = "norm_param { across_spatial: false channel_shared: false }"
        window = "convolution_param { num_output: 6 group: 6 kernel_size: 1 bias_term: false }"
        text = inputs(x=X.shape) + layer("norm", "Normalize", "x", rest=by_position)
        text += layer("shared", "Normalize", "norm", rest="norm_param {}")
        text += layer(
            "shuffle", "ShuffleChannel", "shared", "y", "shuffle_channel_param {group: 2}"
        )
        text += layer("depthwise", "DepthwiseConvolution", "y", "z", window)
        text += layer("bias", "Bias", "z", "z")
        text += layer("up", "Upsample", "z", rest="upsample_param { scale: 2 }")

        y = X / np.linalg.norm(X, axis=1, keepdims=True) * scale[:, None, None]
        y = 3 * y / np.sqrt(np.sum(y**2, axis=(1, 2, 3), keepdims=True))
        y = y[:, [0, 3, 1, 4, 2, 5]] * filters[:, 0] + mean[:, None, None]
        wanted = y.repeat(2, 2).repeat(2, 3)
        self.close(self.net(text, weights=path).forward(x=X)["up"], wanted)
        model = lockstep.Model(self.folder / "net.prototxt", path, precision="FP32")
        self.close(lockstep.Session(model).run({"x": X})["up"], wanted)

    def test_a_stored_scale_is_not_dropped_by_a_normalize_without_one(self):
        body = inputs(x=X.shape) + layer("bias", "Bias", "x")
        ssd = self.net(body + layer("norm", "Normalize", "bias", rest="norm_param {}"))
        for name in ("w.caffemodel", "w.h5", "w.safetensors"):
            ssd.save(path := self.folder / name)
            with self.refuses(f'"norm".*{name} holds weights.*norm_param {{}}'):
                self.net(body + layer("norm", "Normalize", "bias"), weights=path)
            with self.refuses("norm_param {}"):
                lockstep.Model(self.folder / "net.prototxt", path)
            self.net(body + layer("bias", "Normalize", "bias", "y"), weights=path)

    def test_the_forks_spellings_of_settings_are_accepted(self):
        def enlarged(settings):
            text = inputs(x=X.shape) + layer("cap", "ReLU6", "x", rest="relu6_param {}")
            text += layer("up", "Upsample", "cap", rest=f"upsample_param {{ {settings} }}")
            return self.net(text).forward(x=9 * X)["up"]

        for settings in ("scale: 2.0", "stride: 2", "stride: 2 scale: 1"):
            self.close(enlarged(settings), np.clip(9 * X, 0, 6).repeat(2, 2).repeat(2, 3))
        for settings in ("scale: 1.5", "scale: nan", "scale: 1e30", "scale: -2"):
            with self.refuses("must be a whole number"):
                enlarged(settings)
        with self.refuses("not both"):
            enlarged("stride: 2 scale: 3")

    def test_the_summary_has_room_for_a_long_type(self):
        window = "convolution_param { num_output: 6 group: 6 kernel_size: 1 }"
        text = inputs(x=X.shape) + layer("d", "DepthwiseConvolution", "x", rest=window)
        done = run(PROGRAMS / "trainer", "check", "--model", self.write("net.prototxt", text))
        rows = [row for row in (done.stdout + done.stderr).splitlines() if "2x6x3x3" in row]
        self.assertEqual(rows[0].index("2x6x3x3"), rows[1].index("2x6x3x3"))

    def test_a_type_without_its_own_message_takes_settings_directly(self):
        for kind, block, settings in [
            ("Deconvolution", "convolution_param", {"num_output": 1, "stride": 2}),
            ("DepthwiseConvolution", "convolution_param", {"kernel_size": 3}),
            ("LSTM", "recurrent_param", {"num_output": 4}),
            ("SoftmaxWithLoss", "loss_param", {"ignore_label": 255}),
            ("Normalize", "norm_param", {"across_spatial": False}),
        ]:
            make = getattr(layers, kind)
            self.assertEqual(make(**settings).to_proto(), make(**{block: settings}).to_proto())

    def test_a_spec_names_the_fork_of_a_missing_type(self):
        with self.refuses("PriorBox is not supported. It is from SSD"):
            layers.PriorBox(prior_box_param={"min_size": 4}).to_proto()

    def test_coordinates_pass_through_layers_that_enlarge(self):
        data = layers.Input(shape={"dim": [1, 2, 8, 8]})
        mixed = layers.DepthwiseConvolution(layers.ShuffleChannel(data, group=2), kernel_size=3)
        for top, scale, shift in [
            (layers.Deconvolution(data, num_output=1, kernel_size=4, stride=2), [0.5], [-0.75]),
            (layers.Upsample(mixed, scale=2), [0.5], [0.75]),
            (layers.Upsample(data, scale_h=1, scale_w=4), [1, 0.25], [0, -0.375]),
        ]:
            axis, *found = coord_map.coord_map_from_to(top, data)
            self.assertEqual((axis, *map(list, found)), (1, scale, shift))
        with self.assertRaisesRegex(AssertionError, "cannot scale"):
            coord_map.crop(top, data)
