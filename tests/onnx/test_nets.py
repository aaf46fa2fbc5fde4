"""Whole nets export: training nets without their data, old files, and the trained corpus."""

import os
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

from support import (
    SOURCE,
    ConversionTest,
    dims_of,
    export_model,
    lockstep,
    normal,
    np,
    run_lockstep,
    run_onnx,
)

CORPUS = Path(os.environ.get("LOCKSTEP_CORPUS", SOURCE.parent / "shared/corpus"))

INPUT = 'input: "data" input_shape { dim: [2, 3, 6, 6] }\n'
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 2 kernel_size: 3 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
        inner_product_param { num_output: 3 } }
"""
JUDGES = """
layer { name: "flat" type: "Flatten" bottom: "label" top: "flat" flatten_param { axis: 0 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "flat" top: "loss" }
layer { name: "twice" type: "Power" bottom: "loss" top: "twice" power_param { scale: 2 } }
layer { name: "top1" type: "Accuracy" bottom: "fc" bottom: "label" top: "top1" }
"""


def data_layer(kind, settings, transform="", phase="TEST"):
    return f"""layer {{ name: "d" type: "{kind}" top: "data" top: "label" {settings}
                       transform_param {{ {transform} }} include {{ phase: {phase} }} }}"""


def pixels(*shape):
    return np.float32(np.random.default_rng(1).integers(0, 256, shape))


class TrainingNetTest(ConversionTest):
    def setUp(self):
        super().setUp()
        self.write_net(INPUT + BODY)

    def export_training(self, source, **options):
        other = data_layer("Data", 'data_param { source: "absent" }', "scale: 9", "TRAIN")
        Path("train.prototxt").write_text(other + source + BODY + JUDGES)
        return self.export("train.prototxt", **options)

    def assert_normalises(self, graph, formula):
        self.assertEqual([x.name for x in (*graph.input, *graph.output)], ["data", "fc"])
        self.assertEqual(dims_of(graph.input[0]), ["batch", 3, 6, 6])
        x = pixels(5, 3, 6, 6)
        expected = run_lockstep("net.prototxt", "net.caffemodel", {"data": formula(x)})
        self.assert_same(run_onnx("net.onnx", {"data": x}), expected)

    def test_means_and_deviations_are_built_in_without_the_data(self):
        transform = "crop_size: 6 scale: 0.5 mean_value: [1, 20, 90] std_value: [30, 50, 70]"
        mean, deviation = np.reshape([[1, 20, 90], [30, 50, 70]], (2, 3, 1, 1))
        for kind, settings in [
            ("Data", 'data_param { source: "absent" batch_size: 4 }'),
            ("ImageData", 'image_data_param { source: "absent" }'),
            ("VideoData", 'video_data_param { source: "absent" modality: RGB }'),
        ]:
            with self.subTest(kind):
                graph = self.export_training(data_layer(kind, settings, transform))
                self.assert_normalises(graph, lambda x: (x - mean) * 0.5 / deviation)

    def test_the_data_layer_and_the_graph_normalise_alike(self):
        image = pixels(9, 8, 3)
        height, width, _ = image.shape
        header = np.uint32([54 + image.size, 0, 54, 40, width, height, 1 | 24 << 16, *[0] * 6])
        Path("a.bmp").write_bytes(b"BM" + header.tobytes() + np.uint8(image[::-1]).tobytes())
        Path("list.txt").write_text("a.bmp 1\n")
        mean = lockstep.io.array_to_blobproto(pixels(1, 3, height, width) / 2)
        Path("mean.binaryproto").write_bytes(mean.SerializeToString())
        crop = image.transpose(2, 0, 1)[None, :, 1:7, 1:7]
        for order, x in (("rgb: false", crop), ("rgb: true", crop[:, ::-1])):
            transform = f'crop_size: 6 mean_file: "mean.binaryproto" scale: 0.01 {order}'
            source = data_layer("ImageData", 'image_data_param { source: "list.txt" }', transform)
            graph = self.export_training(source)
            self.assertIn("RGB" if "true" in order else "BGR", graph.input[0].doc_string)
            net = lockstep.Net("train.prototxt", "net.caffemodel", lockstep.TEST)
            net.forward()
            self.assert_same(run_onnx("net.onnx", {"data": x}), {"fc": net.blobs["fc"].data})

    def test_a_shape_that_only_the_data_has_must_be_given(self):
        source = data_layer("Data", 'data_param { source: "absent" batch_size: 4 scale: 0.01 }')
        Path("train.prototxt").write_text(source + BODY + JUDGES)
        self.assert_refused(lambda: self.export("train.prototxt"), "absent", "--input_shape data=")
        graph = self.export_training(source, input_shapes={"data": (1, 3, 6, 6)})
        self.assert_normalises(graph, lambda x: x * 0.01)

    def test_a_missing_mean_is_named(self):
        source = data_layer("Data", 'data_param { source: "absent" }', 'mean_file: "gone"')
        Path("train.prototxt").write_text(source + BODY + JUDGES)
        self.assert_refused(lambda: self.export("train.prototxt"), "train.prototxt:1", "gone")

    def test_other_sources_become_plain_inputs(self):
        memory = "memory_data_param { batch_size: 2 channels: 3 height: 6 width: 6 }"
        dummy = "dummy_data_param { shape { dim: [2, 3, 6, 6] } shape { dim: 2 } }"
        x = {"data": normal(3, 3, 6, 6)}
        for source, shapes in [
            (data_layer("MemoryData", memory), {}),
            (data_layer("DummyData", dummy), {}),
            (data_layer("Python", 'python_param { module: "absent" }'), {"data": (1, 3, 6, 6)}),
            ("", {"data": (1, 3, 6, 6)}),
        ]:
            with self.subTest(source):
                self.export_training(source, input_shapes=shapes)
                expected = run_lockstep("net.prototxt", "net.caffemodel", x)
                self.assert_same(run_onnx("net.onnx", x), expected)


class DeployNetTest(ConversionTest):
    def setUp(self):
        super().setUp()
        self.write_net(INPUT + BODY)
        self.x = {"data": normal(3, 3, 6, 6)}
        self.expected = run_lockstep("net.prototxt", "net.caffemodel", self.x)

    def test_an_old_prototxt_with_windows_line_ends_gives_the_same(self):
        text = (INPUT + BODY).replace("layer {", "layers {")
        for new, old in [("Convolution", "CONVOLUTION"), ("ReLU", "RELU")]:
            text = text.replace(f'"{new}"', old)
        text = text.replace('"InnerProduct"', "INNER_PRODUCT").replace("\n", "\r\n")
        Path("öld net.PROTOTXT").write_bytes(text.encode("utf-8-sig"))
        self.export("öld net.PROTOTXT")
        self.assert_same(run_onnx("net.onnx", self.x), self.expected)

    def test_weights_come_from_hdf5_and_safetensors_too(self):
        net = lockstep.Net("net.prototxt", "net.caffemodel", lockstep.TEST)
        net.save("net.caffemodel.h5")
        header, contents = [], b""
        for name, blobs in net.params.items():
            for i, blob in enumerate(blobs):
                place = [len(contents), len(contents := contents + blob.data.tobytes())]
                fields = f'"dtype":"F32","shape":{list(blob.data.shape)},"data_offsets":{place}'
                header.append(f'"{name}.{i}":{{{fields}}}')
        text = ("{" + ",".join(header) + "}").encode()
        Path("net.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + contents)
        for weights in ("net.caffemodel.h5", "net.safetensors"):
            self.export(weights=weights)
            self.assert_same(run_onnx("net.onnx", self.x), self.expected)

    def test_named_blobs_are_the_outputs(self):
        self.export(outputs=["conv", "fc"])
        expected = run_lockstep("net.prototxt", "net.caffemodel", self.x, ["conv", "fc"])
        self.assert_same(run_onnx("net.onnx", self.x), expected)
        self.assert_refused(lambda: self.export(outputs=["fc7"]), 'no blob "fc7"')
        self.assert_refused(lambda: self.export(input_shapes={"image": [1]}), 'no input "image"')

    def test_an_input_that_is_changed_in_place_gives_an_output_of_another_name(self):
        self.write_net(INPUT + 'layer { name: "r" type: "ReLU" bottom: "data" top: "data" }')
        self.export(weights=None)
        self.assert_same(run_onnx("net.onnx", self.x), {"data_out": self.x["data"].clip(0)})

    def test_a_net_of_one_batch_size_keeps_it_and_says_why(self):
        self.write_net(
            INPUT + 'layer { name: "r" type: "Reshape" bottom: "data" top: "y" '
            "reshape_param { shape { dim: [2, 108] } } }"
        )
        with self.assertWarnsRegex(UserWarning, '"data" keeps its batch size.*layer "r"'):
            self.assertEqual(dims_of(self.export().input[0]), [2, 3, 6, 6])

    def test_a_net_that_would_join_its_samples_keeps_its_batch_size(self):
        self.write_net(
            INPUT + 'layer { name: "r" type: "Reshape" bottom: "data" top: "y" '
            "reshape_param { shape { dim: [2, -1] } } }"
        )
        with self.assertWarnsRegex(UserWarning, 'layer "r" sets the first axis to 2'):
            self.assertEqual(dims_of(self.export().input[0]), [2, 3, 6, 6])

    def test_a_batch_that_moves_to_another_axis_brings_no_warning(self):
        self.write_net(
            INPUT
            + """layer { type: "Permute" bottom: "data" top: "a" permute_param { order: 1 } }
            layer { type: "Flatten" bottom: "a" top: "b" flatten_param { axis: 0 end_axis: 1 } }
            layer { type: "Reshape" bottom: "b" top: "y"
                    reshape_param { shape { dim: [3, -1, 36] } } }"""
        )
        self.export()
        expected = self.x["data"].swapaxes(0, 1).reshape(3, -1, 36)
        self.assert_same(run_onnx("net.onnx", self.x), {"y": expected})

    def test_large_weights_go_into_a_second_file(self):
        self.write_net(INPUT + BODY.replace("num_output: 3", "num_output: 30"))
        with mock.patch("lockstep.onnx.exporting.LARGEST_MESSAGE", 100):
            self.export()
            self.export()
        self.assertEqual(Path("net.onnx.data").stat().st_size, 4 * 30 * 32)
        self.assertEqual(Path("net.onnx.data").stat().st_mode, Path("net.prototxt").stat().st_mode)
        expected = run_lockstep("net.prototxt", "net.caffemodel", self.x)
        self.assert_same(run_onnx("net.onnx", self.x), expected)

    def test_one_error_lists_all_unsupported_layers(self):
        self.export()
        kinds = ['"Python"', '"PriorBox"', '"Python"', '"Dropout" phase: TRAIN']
        layers = [f'layer {{ name: "l" type: {kind} bottom: "fc" top: "fc" }}\n' for kind in kinds]
        Path("net.prototxt").write_text(INPUT + BODY + "".join(layers))
        self.assert_refused(
            self.export,
            'Python: "l" (net.prototxt:8) and 1 more',
            "PriorBox from SSD",
            "Dropout that draws",
        )

    def test_bad_files_and_outputs_change_nothing(self):
        self.export()
        Path("other.prototxt").write_text(INPUT + BODY.replace('name: "fc"', 'name: "fc8"'))
        Path("latin.prototxt").write_text(INPUT + BODY.replace("relu", "rélu"), "latin-1")
        Path("empty.prototxt").write_text(INPUT + BODY.replace('"fc"', '""'))
        Path("folder").mkdir()
        for arguments, phrase in [
            (("other.prototxt", "net.caffemodel", "net.onnx"), "no weights for it"),
            (("net.prototxt", None, "net.onnx"), "needs weights"),
            (("net.prototxt", "absent", "net.onnx"), "absent"),
            (("net.caffemodel", "net.prototxt", "net.onnx"), "net.caffemodel"),
            (("net.prototxt", "net.caffemodel", "./net.caffemodel"), "also an input"),
            (("net.prototxt", "net.caffemodel", "folder"), "is a folder"),
            (("net.prototxt", "net.caffemodel", "net.onnx/inner.onnx"), "net.onnx is not a folder"),
            (("net.prototxt", "net.caffemodel", "new/"), "is a folder"),
            (("\udce9.prototxt", "net.caffemodel", "net.onnx"), "not UTF-8"),
            (("latin.prototxt", "net.caffemodel", "net.onnx"), "latin.prototxt:5: the name"),
            (("empty.prototxt", "net.caffemodel", "net.onnx"), "a top has an empty name"),
        ]:
            with self.subTest(arguments):
                self.assert_refused(lambda: export_model(*arguments), phrase)  # noqa: B023

    def test_a_full_disk_leaves_the_earlier_file(self):
        def save(model, path, *_, **__):
            path.write_bytes(b"half")
            raise OSError(28, "No space left on device")

        self.export()
        with mock.patch("onnx.save", save):
            self.assert_refused(self.export, "cannot write net.onnx: No space")

    def test_the_commands_convert_there_and_back(self):
        def command(*words):
            line = [sys.executable, "-B", "-m", "lockstep", *words]
            return subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)

        files = ["--model", "net.prototxt", "--weights", "net.caffemodel", "--output", "a/b c.onnx"]
        done = command("export", *files, "--input_shape", "data=1x3x6x6", "--blobs", "fc")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        done = command("import", "--model", "a/b c.onnx", "--output", "a/v1.2")
        self.assertEqual(done.stdout, "Wrote a/v1.2.prototxt and a/v1.2.caffemodel\n")
        self.assert_same(
            run_lockstep("a/v1.2.prototxt", "a/v1.2.caffemodel", self.x), self.expected
        )
        done = command("import", "--model", "net.prototxt", "--output", "x")
        self.assertEqual((done.returncode, done.stderr.count("\n")), (1, 1))
        self.assertIn(lockstep.__version__, command("--version").stdout)
        self.assertIn("--input_shape", command("export", "--help").stdout)


class ExampleTest(ConversionTest):
    def test_lenet_exports_from_its_training_net(self):
        training = SOURCE / "examples/fashion_mnist/lenet.prototxt"
        layers = training.read_text().split("layer {")
        body = [layer for layer in layers[1:] if '"label"' not in layer]
        self.write_net("layer {".join(['input: "data" input_dim: [1, 1, 28, 28]', *body]))
        net = lockstep.Net("net.prototxt", "net.caffemodel", lockstep.TEST)
        for weights, _ in net.params.values():
            weights.data[...] *= 3 / np.sqrt(weights.data[0].size)
        net.save("net.caffemodel")
        self.export(training, input_shapes={"data": (1, 1, 28, 28)})
        x = pixels(2, 1, 28, 28)
        expected = run_lockstep("net.prototxt", "net.caffemodel", {"data": x / 256})
        self.assert_same(run_onnx("net.onnx", {"data": x}), expected)
        self.assert_same(self.run_imported({"data": x}), expected)


class ArgumentsTest(ConversionTest):
    def test_one_output_may_be_a_string_and_a_shape_an_array(self):
        self.write_net(
            'input: "data" input_shape { dim: [1, 3] } '
            'layer { name: "relu" type: "ReLU" bottom: "data" top: "relu" }'
        )
        x = np.float32([[-1, 2, -3, 4]] * 2)
        options = {"outputs": "relu", "input_shapes": {"data": np.array(x.shape)}}
        self.export(**options)
        self.assert_same(self.run_imported({"data": x}, **options), {"relu": x.clip(0)})


@unittest.skipUnless(CORPUS.is_dir(), f"SKIPPED: there is no {CORPUS}")
class CorpusTest(ConversionTest):
    def test_the_trained_models_export_and_come_back(self):
        models = [path for path in CORPUS.rglob("*.caffemodel") if "opencv" not in str(path)]
        self.assertEqual(len(models), 4)
        for weights in sorted(models):
            with self.subTest(weights.name):
                net, batch = weights.with_suffix(".prototxt"), 2
                if weights.stem == "slim-320":
                    with self.assertWarnsRegex(UserWarning, "sets the first axis to 1"):
                        graph, batch = self.export(net, weights), 1
                else:
                    graph = self.export(net, weights)
                [declared] = graph.input
                x = {declared.name: pixels(batch, *dims_of(declared)[1:]) / 128 - 1}
                expected = run_lockstep(net, weights, x)
                difference = self.assert_same(run_onnx("net.onnx", x), expected)
                print(f"\n{weights.name}: largest difference {difference:.1e}", file=sys.stderr)
                shapes = {declared.name: x[declared.name].shape}
                self.assert_same(self.run_imported(x, input_shapes=shapes), expected)
