"""Each layer, exported, gives Lockstep's results in ONNX Runtime, at two batch sizes."""

import re
from pathlib import Path
from typing import NamedTuple

from lockstep import _core
from lockstep.onnx.exporting import EXPORTERS, deploy
from support import SOURCE, ConversionTest, dims_of, normal, np, run_lockstep, run_onnx

MAPS = (2, 4, 7, 6)
TOKENS = (2, 5, 12)


def positive(*shape, seed):
    return abs(normal(*shape, seed=seed)) + 0.1


def few_values(*shape, seed):
    return np.float32(normal(*shape, seed=seed) > 0) + np.float32(normal(*shape, seed=9) > 0)


def marks(*shape, seed):
    return np.float32(normal(*shape, seed=seed) > -0.5)


def regions(count, _, seed):
    corners = np.random.default_rng(seed).uniform(0, 7, (count, 2, 2)).cumsum(1)
    return np.float32([[i % 2, *box.ravel()] for i, box in enumerate(corners)])


class Case(NamedTuple):
    type: str
    settings: str = ""
    shapes: tuple = (MAPS,)
    tops: int = 1
    fillers: tuple = ()
    imports: bool = True  # Whether the exported model comes back.


def cases(kind, field, *settings, **options):
    return [Case(kind, f"{field}_param {{ {each} }}", **options) for each in settings]


def pooling_cases():
    windows = [
        "kernel_size: 2 stride: 2",
        "kernel_size: 3 stride: 2 pad: 1",
        "kernel_size: 2 stride: 2 pad: 1",  # Its last window would start in the padding.
        "kernel_size: 3 stride: 2 round_mode: FLOOR",
        "kernel_size: 3 stride: 2 ceil_mode: false pad: 1",
        "kernel_h: 4 kernel_w: 2 stride_h: 3 stride_w: 1 pad_h: 2",
        "global_pooling: true",
    ]
    for method in ("MAX", "AVE", "STOCHASTIC"):
        settings = [f"pool: {method} {window}" for window in windows]
        yield from cases("Pooling", "pooling", *settings, fillers=(positive,))
    for shape in ((2, 3, 8), (2, 2, 4, 5, 6)):
        yield from cases(
            "Pooling", "pooling", "pool: AVE " + windows[1], windows[0], shapes=[shape]
        )
    outside = "kernel_size: 1 stride: 4"
    yield from cases("Pooling", "pooling", outside, "pool: AVE " + outside)
    yield from cases("Pooling", "pooling", windows[1], windows[-1], tops=2, imports=False)


CASES = [
    *map(Case, ["ReLU", "Sigmoid", "TanH", "BNLL", "AbsVal", "Dropout", "GELU", "Flatten"]),
    *cases("ReLU", "relu", "negative_slope: 0.1"),
    *cases("ReLU6", "relu", "", "negative_slope: 0.1", fillers=(lambda *s, seed: 9 * normal(*s),)),
    *cases("PReLU", "prelu", "", "channel_shared: true"),
    *cases("PReLU", "prelu", "", shapes=[(2, 5)]),
    *cases("ELU", "elu", "alpha: 0.5"),
    *cases("GELU", "gelu", "approximate: true"),
    *cases("Swish", "swish", "", "beta: 1.7"),
    *cases("Softmax", "softmax", "", "axis: -1"),
    *cases("Dropout", "dropout", "dropout_ratio: 0.2 scale_train: false"),
    *cases("Power", "power", "", "power: 2 scale: 0.5 shift: 1", "power: 0", "power: 3"),
    *cases("Power", "power", "power: -0.5 shift: 1", fillers=(positive,)),
    *cases("Exp", "exp", "", "base: 2 scale: 0.5 shift: 1"),
    *cases("Log", "log", "", "base: 10 scale: 2 shift: 1", fillers=(positive,)),
    *cases("Threshold", "threshold", "threshold: 1", fillers=(few_values,)),
    *cases("Clip", "clip", "min: -0.5 max: 1"),
    *cases("Scale", "scale", "", "bias_term: true axis: -2 num_axes: -1", "num_axes: 0"),
    *cases("Scale", "scale", "axis: 0", shapes=[MAPS, MAPS[:2]]),
    *cases("Bias", "bias", "", "axis: 1 num_axes: 2"),
    *cases("Bias", "bias", "axis: 0", shapes=[MAPS, MAPS[:3]]),
    Case("Axpy", shapes=[(2, 4, 1, 1), MAPS, MAPS]),
    Case("Axpy", shapes=[(2, 4), MAPS, MAPS]),
    Case("Where", shapes=[MAPS, MAPS, (2, 4, 1, 1)]),
    *cases(
        "Eltwise",
        "eltwise",
        *["", "coeff: [1, -2, 0.5]", "operation: PROD", "operation: MAX"],
        "operation: STOCHASTIC_SUM coeff: [1, 0.8, 0.5]",
        shapes=[MAPS] * 3,
    ),
    *cases(
        "InnerProduct",
        "inner_product",
        "num_output: 3",
        "num_output: 3 transpose: true bias_term: false",
        "num_output: 3 axis: 2",
        "num_output: 3 axis: -1 transpose: true",
    ),
    *cases("MatMul", "matmul", "transpose_left: true", "transpose_right: true", shapes=[MAPS] * 2),
    *cases("Embed", "embed", "num_output: 4 input_dim: 3", shapes=[(2, 5)], fillers=(few_values,)),
    *cases("BatchNorm", "batch_norm", "", "eps: 0.1 scale_bias: true"),
    Case("BatchNorm", shapes=[(2, 5)]),
    Case("BatchNorm", shapes=[(2,)]),
    *cases("BN", "bn", "eps: 0.1", "frozen: true"),
    Case("SyncBN"),
    *cases("LayerNorm", "layer_norm", "", "axis: 1 eps: 0.1"),
    *cases("RMSNorm", "rms_norm", "", "head_size: 4 eps: 0.1", shapes=[TOKENS]),
    *cases(
        "InnerProduct",
        "inner_product",
        "num_output: 4 axis: 2 lora { rank: 2 alpha: 3 }",
        "num_output: 4 transpose: true bias_term: false lora { rank: 3 }",
        shapes=[TOKENS],
    ),
    *cases("MVN", "mvn", "eps: 0.1", "across_channels: true", "normalize_variance: false"),
    Case("Normalize"),
    Case("Normalize", shapes=[(2, 5)]),
    *cases("Normalize", "norm", "", "across_spatial: false channel_shared: false eps: 0.5"),
    *cases("Normalize", "norm", "channel_shared: false", shapes=[(2, 5)]),
    *cases("LRN", "lrn", "local_size: 3 k: 2", "norm_region: WITHIN_CHANNEL local_size: 3 k: 2"),
    *cases("LRN", "lrn", "", shapes=[(2, 6, 3)]),
    *cases(
        "Reduction",
        "reduction",
        *[f"operation: {each} axis: 2 coeff: 0.5" for each in ("SUM", "ASUM", "SUMSQ", "MEAN")],
    ),
    *cases("Reduction", "reduction", "operation: MEAN", imports=False),
    *cases(
        "BatchReduction",
        "batch_reduction",
        "reduction_param { operation: MEAN axis: 2 }",
        "reduction_param { operation: SUM axis: 1 } level: [1, 2]",
        "reduction_param { operation: ASUM axis: 1 } pos: true",
        shapes=[(2, 5, 5, 3)],
    ),
    Case(
        "BatchReduction",
        "batch_reduction_param { reduction_param { operation: TOPK k: 2 axis: 1 } }",
        imports=False,
    ),
    *cases("ArgMax", "argmax", "", "axis: 1", fillers=(few_values,)),
    *cases(
        "ArgMax",
        "argmax",
        *["top_k: 3 out_max_val: true", "top_k: 2 axis: -1", "top_k: 2 axis: 1 out_max_val: true"],
        fillers=(few_values,),
        imports=False,
    ),
    *cases(
        "Convolution",
        "convolution",
        "num_output: 3 kernel_size: 3",
        "num_output: 6 group: 2 kernel_size: 3 stride: 2 pad: 2 dilation: 2 bias_term: false",
        "num_output: 3 kernel_h: 1 kernel_w: 3 pad_w: 1 stride_h: 2 stride_w: 1",
        "num_output: 3 kernel_size: 2 dilation_h: 2 dilation_w: 1",
        "num_output: 3 kernel_size: 3 axis: 2",
        "num_output: 3 axis: 3",
    ),
    *cases("Convolution", "convolution", "num_output: 3 kernel_size: 1", shapes=[MAPS] * 2, tops=2),
    *cases(
        "Convolution", "convolution", "num_output: 2 kernel_size: [1, 2, 3]", shapes=[(*MAPS, 4)]
    ),
    *cases("ConvolutionDepthwise", "convolution", "kernel_size: 3", "kernel_size: 2 num_output: 8"),
    *cases("DepthwiseConvolution", "convolution", "kernel_size: 3", "kernel_size: 2 group: 4"),
    *cases(
        "Deconvolution", "convolution", "num_output: 6 group: 2 kernel_size: 4 stride: 2 pad: 1"
    ),
    *cases("Im2col", "convolution", "kernel_size: [3, 2] stride: 2 pad: 1 dilation: [1, 2]"),
    *pooling_cases(),
    *cases("SPP", "spp", "pyramid_height: 1", "pyramid_height: 3", "pyramid_height: 3 pool: AVE"),
    Case(
        "ROIPooling",
        "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }",
        [MAPS, (6, 5)],
        fillers=(normal, regions),
    ),
    *cases(
        "Interp",
        "interp",
        *["height: 10 width: 4", "height: 1 width: 6", "zoom_factor: 3", "shrink_factor: 2"],
        "zoom_factor: 2 pad_beg: -1 pad_end: -2",
    ),
    Case("Interp", shapes=[MAPS, (2, 1, 9, 9)]),
    *cases(
        "Upsample", "upsample", "scale: 3", "scale_h: 1 scale_w: 2", "upsample_h: 49 upsample_w: 6"
    ),
    *cases("ShuffleChannel", "shuffle_channel", "group: 2", "group: 3", shapes=[(2, 6, 3, 2)]),
    *cases("Concat", "concat", "", "concat_dim: 3", shapes=[MAPS] * 2),
    *cases("Concat", "concat", "axis: 0", shapes=[MAPS] * 2, imports=False),
    *cases("Slice", "slice", "axis: -1", "slice_dim: 2 slice_point: [1, 5]", tops=3),
    *cases("Slice", "slice", "axis: 0", "axis: 0 slice_point: 1", tops=2, imports=False),
    Case("Split", tops=2),
    *cases("Flatten", "flatten", "axis: 0 end_axis: 1", "axis: -2"),
    *cases(
        "Reshape",
        "reshape",
        *["shape { dim: [0, -1, 3] }", "shape { dim: [-1, 2, 0, 6] }"],
        *["shape { dim: [2, 2] } axis: 1 num_axes: 1", "shape { dim: 1 } axis: -1"],
    ),
    *cases("Permute", "permute", "order: [0, 2, 3, 1]", "order: 2"),
    *cases("Tile", "tile", "tiles: 2 axis: -2"),
    *cases("Crop", "crop", "offset: 1", "axis: 1 offset: [1, 0, 2]", shapes=[MAPS, (2, 3, 4, 4)]),
    *cases("Crop", "crop", "axis: 0", shapes=[MAPS, (2, 3, 4, 4)], imports=False),
    Case("BatchReindex", shapes=[MAPS, (5,)], fillers=(normal, marks), imports=False),
    Case("Gather"),
    Case("Scatter"),
    *cases("Attention", "attention", "num_heads: 2", "num_heads: 1 causal: true", shapes=[TOKENS]),
    *cases(
        "Attention",
        "attention",
        "num_heads: 4 num_key_value_heads: 2 causal: true window: 3",
        shapes=[TOKENS, (2, 5, 6), (2, 5, 6)],
    ),
    *cases(
        "RotaryTable", "rotary", "frequency: [1, 0.3] magnitude: 2", shapes=[TOKENS], imports=False
    ),
    Case("Rotate", shapes=[TOKENS, (2, 5, 2, 2, 3)]),
    *cases("Attention", "attention", "num_heads: 3", shapes=[(2, 3, 12), TOKENS, TOKENS]),
    *cases(
        "PositionEmbed",
        "position_embed",
        *["num_positions: 5", "num_positions: 9 class_token: true"],
        "num_positions: 9 first_position: 2",
        "num_positions: 10 class_token: true grid_height: 1 grid_width: 5",
        shapes=[TOKENS],
    ),
    *cases(
        "Attention",
        "attention",
        *["num_heads: 2", "num_heads: 1 causal: true"],
        shapes=[TOKENS, (*TOKENS[:2], 2)],
        fillers=(normal, few_values),
        imports=False,
    ),
    *cases(
        "PoolTokens",
        "pool_tokens",
        *(f"pool: {way}" for way in ("MEAN", "MAX", "MEAN_SQRT_LEN", "WEIGHTED_MEAN", "LAST")),
        shapes=[TOKENS, TOKENS[:2]],
        fillers=(normal, marks),
        imports=False,
    ),
    *cases("SelectToken", "select_token", "index: 0", "index: -1", shapes=[TOKENS]),
    Case("SelectToken", shapes=[TOKENS, TOKENS[:2]], fillers=(normal, few_values), imports=False),
]

STATE = (1, 2, 3)
SEQUENCES = [(5, 2, 4, 2), (5, 2)]
WIDE, EXPOSED = "num_output: 3", "num_output: 3 expose_hidden: true"
RECURRENT = [
    *cases("RNN", "recurrent", WIDE, shapes=SEQUENCES),
    *cases("RNN", "recurrent", EXPOSED, shapes=[*SEQUENCES, (2, 6), STATE], tops=2),
    *cases("LSTM", "recurrent", WIDE, shapes=[*SEQUENCES, (2, 6)]),
    *cases("LSTM", "recurrent", EXPOSED, shapes=[*SEQUENCES, STATE, STATE], tops=3),
    *cases("LSTM", "recurrent", EXPOSED, shapes=[(1, 2, 4), (1, 2), STATE, STATE], tops=3),
    Case("LSTMUnit", shapes=[STATE, (1, 2, 12), (1, 2)], tops=2),
]


def net_of(case):
    bottoms = [f"x{i}" for i in range(len(case.shapes))]
    inputs = "".join(
        f'input: "{name}" input_shape {{ dim: {list(shape)} }}\n'
        for name, shape in zip(bottoms, case.shapes)
    )
    wiring = f"bottom: {bottoms} top: {[f'y{i}' for i in range(case.tops)]}"
    return f'{inputs}layer {{ name: "it" type: "{case.type}" {wiring} {case.settings} }}'


def inputs_of(graph, fillers, extents):
    return {
        declared.name: filler(*(extents.get(dim, dim) for dim in dims_of(declared)), seed=i)
        for i, (declared, filler) in enumerate(zip(graph.input, [*fillers, *[normal] * 5]))
    }


class LayerTest(ConversionTest):
    def compare(self, graph, inputs):
        expected = run_lockstep("net.prototxt", "net.caffemodel", inputs)
        self.assert_same(run_onnx("net.onnx", inputs), expected)
        for declared in graph.output:
            for dim, extent in zip(dims_of(declared), expected[declared.name].shape):
                self.assertTrue(dim in (0, extent) or isinstance(dim, str), declared)
        return expected

    def test_each_layer_exports_with_a_free_batch_and_comes_back(self):
        for case in CASES:
            with self.subTest(case[:3]):
                self.write_net(net_of(case))
                graph = self.export()
                self.assertEqual(dims_of(graph.input[0])[0], "batch")
                inputs = inputs_of(graph, case.fillers, {"batch": 6, "batch_1": 6})
                expected = self.compare(graph, inputs)
                if case.imports:
                    self.assert_same(self.run_imported(inputs), expected)

    def test_recurrent_layers_have_free_steps_and_streams(self):
        for case in RECURRENT:
            with self.subTest(case[:3]):
                self.write_net(net_of(case))
                graph = self.export()
                if case.type != "LSTMUnit":
                    self.assertEqual(dims_of(graph.input[1]), ["steps", "batch"])
                self.compare(graph, inputs_of(graph, (normal, marks), {"steps": 7, "batch": 3}))

    def test_constants_and_parameters_stay_in_the_graph(self):
        self.write_net("""
            input: "x" input_shape { dim: [2, 3] }
            layer { name: "p" type: "Parameter" top: "p" parameter_param { shape { dim: 3 } } }
            layer { name: "c" type: "DummyData" top: "c"
                    dummy_data_param { shape { dim: 3 } data_filler { value: 2 } } }
            layer { name: "s" type: "Scale" bottom: ["x", "p"] top: "s" }
            layer { name: "y" type: "Bias" bottom: ["s", "c"] top: "y" }""")
        self.compare(self.export(), {"x": normal(5, 3)})

    def test_batch_statistics_in_a_test_are_only_those_of_one_sample(self):
        self.write_net(net_of(Case("BatchNorm", "batch_norm_param { use_global_stats: false }")))
        self.assert_refused(self.export, "BatchNorm whose use_global_stats")
        single = [1, *MAPS[1:]]
        with self.assertWarnsRegex(UserWarning, "keeps its batch size.*statistics of its batch"):
            graph = self.export(input_shapes={"x0": single})
        self.assertEqual(dims_of(graph.input[0]), single)
        x = {"x0": normal(*single)}
        self.assert_same(run_onnx("net.onnx", x), run_lockstep("net.prototxt", "net.caffemodel", x))

    def test_every_documented_layer_is_exported_or_stripped(self):
        manual = (SOURCE / "docs/layers.md").read_text(encoding="utf-8")
        documented = set(re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE))
        self.assertIn("Convolution", documented)

        def is_stripped(kind):
            """Tries the layer as the source of a net's input, and as the judge of its output."""
            relu = "type: 'ReLU' bottom: 'x' top: 'y'"
            for texts in (
                [f"type: '{kind}' top: 'x'", relu],
                ["type: 'Input' top: 'x'", relu, f"type: '{kind}' bottom: ['y', 'x'] top: 'z'"],
            ):
                Path("net.prototxt").write_text("".join(f"layer {{ {text} }}" for text in texts))
                _, rows = _core.read_test_net("net.prototxt")
                _, kept, outputs = _core.make_deploy_net("net.prototxt", rows, [])
                kinds = [deploy.PlacedLayer.parse(row).config.type for row in kept]
                if "z" not in outputs and (texts[-1] != relu or kinds == ["ReLU"]):
                    return True
            return False

        self.assertFalse(is_stripped("Eltwise"))
        self.assertEqual({k for k in documented - set(EXPORTERS) if not is_stripped(k)}, set())
        tested = {case.type for case in CASES + RECURRENT} | {"Parameter", "DummyData"}
        self.assertEqual(set(EXPORTERS), tested)
