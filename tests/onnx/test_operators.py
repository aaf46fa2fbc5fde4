"""Each operator, imported, gives ONNX Runtime's results, at a batch that the import never saw."""

import itertools
from pathlib import Path

from lockstep.onnx.importing.translation import IMPORTERS
from support import (
    MAPS,
    ConversionTest,
    import_model,
    inputs_for,
    lockstep,
    normal,
    np,
    onnx,
    run_onnx,
    write_model,
)

PAIR = MAPS + ", float[N,4,7,6] z"
TOKENS = "float[N,5,6] x"
ROWS = "float[N,6] x"


def case(body, *arguments, **constants):
    return body, arguments, constants


def pooling_cases():
    windows = [
        "kernel_shape=[2,2], strides=[2,2]",
        "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]",
        "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1",
        "kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1",
        "kernel_shape=[3,3], pads=[2,0,0,2]",
        'kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_UPPER"',
        'kernel_shape=[2,3], auto_pad="SAME_LOWER"',
    ]
    for window in windows:
        yield case(f"y = MaxPool<{window}>(x)", MAPS, 22)
        for counted in (0, 1):
            yield case(f"y = AveragePool<{window}, count_include_pad={counted}>(x)", MAPS, 22)


def resize_cases():
    rules = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mode, rule in itertools.product(["nearest", "linear", "cubic"], rules):
        settings = f'mode="{mode}", coordinate_transformation_mode="{rule}"'
        yield case(f"y = Resize<{settings}>(x, , s)", s=[1.0, 1.0, 2.0, 0.7])
    for rounding in ("round_prefer_ceil", "floor", "ceil"):
        yield case(f'y = Resize<nearest_mode="{rounding}", axes=[2,3]>(x, , , s)', s=[11, 12])
    settings = 'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor"'
    yield case(f"y = Resize<{settings}>(x, r, s)", MAPS, 11, r=np.zeros(0), s=[1.0, 1.0, 2.0, 1.5])
    yield case('y = Resize<mode="linear">(x, s)', MAPS, 10, s=[1.0, 1.0, 2.0, 1.5])
    yield case("y = Upsample(x, s)", MAPS, 9, s=[1.0, 1.0, 2.0, 3.0])


def reduction_cases():
    for kind in ("Mean", "Sum", "SumSquare", "L1", "L2", "Max", "Min", "LogSumExp"):
        yield case(f"s = Mul(x, c) y = Reduce{kind}(s, a)", a=[-1, -2], c=0.2)
        yield case(f"y = Reduce{kind}<keepdims=0>(x, a)", a=[1])
    yield case("y = ReduceMean<axes=[1, 3]>(x)", MAPS, 11)


def attention_cases():
    yield case("y = Attention(x, z, x)", PAIR, 23)
    yield case("y = Attention<is_causal=1, scale=0.1>(x, z, z)", MAPS + ", float[N,2,7,6] z", 23)
    yield case(
        "y = Attention<q_num_heads=3, kv_num_heads=1>(x, z, z)", TOKENS + ", float[N,4,2] z", 23
    )
    for mask in ((7, 7), np.tri(7, dtype=bool).T):
        yield case("y = Attention(x, z, z, m)", PAIR, 23, m=mask)
    body = "m = Less(k, o) y = Attention(x, z, z, m)"
    yield case(body, PAIR + ", float[N,1,7,7] k", 23, o=1.5)


def arithmetic_cases():
    for kind in ("Add", "Sub", "Mul", "Max", "Min"):
        yield case(f"y = {kind}(x, z)", PAIR)
        yield case(f"y = {kind}(z, x)", MAPS + ", float[N,4,1,1] z")
        yield case(f"y = {kind}(x, z)", "float[N,4,1,6] x, float[N,1,7,1] z")
        yield case(f"y = {kind}(c, x)", c=0.5)
        yield case(f"y = {kind}(x, c)", c=(4, 1, 6))
    for kind in ("Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal"):
        yield case(f"b = {kind}(x, c) y = Cast<to=1>(b)", "int64[N,9] x", c=1)


UNARY = "Relu Sigmoid Tanh Softplus Softsign Mish HardSwish HardSigmoid Selu Elu LeakyRelu Neg Abs"
UNARY += " Sign Identity Dropout Gelu Softmax LogSoftmax Flatten GlobalAveragePool GlobalMaxPool"
VARIANCES = np.linspace(0.5, 2, 4)
CASES = [
    *(case(f"y = {kind}(x)", MAPS, 20) for kind in UNARY.split()),
    *(
        case(f"s = Sigmoid(x) p = Add(s, c) y = {kind}(p)", c=0.5)
        for kind in ("Sqrt", "Log", "Exp")
    ),
    *arithmetic_cases(),
    case("a = Abs(z) p = Add(a, c) y = Div(x, p)", PAIR, c=1.0),
    case("a = Abs(x) p = Add(a, c) y = Reciprocal(p)", c=1.0),
    case("y = Div(x, c)", c=VARIANCES.reshape(4, 1, 1)),
    case("y = Sum(x, z, x)", PAIR),
    case("y = Mean(x, z, x)", PAIR),
    case("s = Tanh(x) y = Pow(s, c)", c=3.0),
    case("s = Tanh(x) y = Pow(c, s)", c=2.0),
    case("y = Clip(x, a, b)", a=0.0, b=6.0),
    case("y = Clip(x, , b)", b=1.0),
    case("y = Clip<min=-1.0>(x)", MAPS, 9),
    case("y = Celu<alpha=2.0>(x)"),
    case("y = Swish<alpha=2.0>(x)", MAPS, 24),
    case('y = Gelu<approximate="tanh">(x)', MAPS, 20),
    case(
        "a = Div(x, r) e = Erf(a) p = Add(e, o) m = Mul(x, p) y = Mul(m, h)", r=2**0.5, o=1.0, h=0.5
    ),
    *(case("y = PRelu(x, s)", s=shape) for shape in [(1,), (4, 1, 1), (6,)]),
    case("c = CastLike(i, x) y = Mul(x, c)", i=3),
    case("a = Greater(x, o) b = Less(z, o) c = And(a, b) y = Where(c, x, z)", PAIR, o=0.0),
    case(
        "a = Cast<to=9>(x) b = Not(a) c = Or(b, k) y = Cast<to=1>(c)",
        "int64[N,2] x",
        k=[True, False],
    ),
    case("m = Where(k, x, n) y = Softmax(m)", TOKENS, k=np.tri(5, 6, dtype=bool), n=-np.inf),
    case("s = Softmax(x) n = IsNaN(s) y = Where(n, o, s)", o=0.0),
    case("y = Conv(x, w, b)", w=(3, 4, 3, 2), b=(3,)),
    case("y = Conv<group=2, strides=[2,1], dilations=[1,2], pads=[1,2,1,2]>(x, w)", w=(6, 2, 3, 3)),
    case("y = Conv<pads=[2,0,0,1]>(x, w)", w=(3, 4, 3, 3)),
    case('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', w=(3, 4, 3, 3)),
    case('y = Conv<auto_pad="SAME_LOWER">(x, w)', w=(3, 4, 2, 2)),
    case("y = Conv<pads=[1,1]>(x, w)", TOKENS, w=(3, 5, 3)),
    case("y = Conv(x, w)", "float[N,2,3,4,5] x", w=(3, 2, 1, 2, 3)),
    *(
        case(f"y = ConvTranspose<strides=[2,2], group=2{more}>(x, w, b)", w=(4, 3, 3, 3), b=(6,))
        for more in [
            *["", ", pads=[1,1,1,1], output_padding=[1,1]", ", output_padding=[1,0]"],
            *[", pads=[0,2,1,0]", ', auto_pad="SAME_UPPER"', ", output_shape=[14,12]"],
        ]
    ),
    *pooling_cases(),
    *resize_cases(),
    case("y = LRN<size=3, alpha=0.5, beta=0.6, bias=2.0>(x)"),
    case("y = Gemm<transB=1>(x, w, b)", ROWS, w=(3, 6), b=(3,)),
    case("y = Gemm<alpha=0.5, beta=2.0>(x, w, b)", ROWS, w=(6, 3), b=(1, 3)),
    case("t = Transpose(x) y = Gemm<transA=1>(t, w)", ROWS, w=(6, 3)),
    case("m = MatMul(x, w) y = Add(b, m)", TOKENS, w=(6, 3), b=(3,)),
    case("m = MatMul(x, w) a = Add(m, b) y = Mul(a, m)", ROWS, w=(6, 3), b=(3,)),
    case("y = MatMul(w, x)", TOKENS, w=(3, 5)),
    case("y = MatMul(x, w)", TOKENS, w=(6,)),
    case("y = MatMul(x, z)", MAPS + ", float[N,1,6,2] z"),
    case("y = BatchNormalization<epsilon=0.1>(x, s, b, m, v)", s=(4,), b=(4,), m=(4,), v=VARIANCES),
    case("y = LayerNormalization(x, s, b)", TOKENS, s=(6,), b=(6,)),
    case("y = LayerNormalization<axis=2, epsilon=0.1>(x, s)", s=(7, 6)),
    case("y = InstanceNormalization<epsilon=0.1>(x, s, b)", s=(4,), b=(4,)),
    case("y = GroupNormalization<num_groups=2>(x, s, b)", MAPS, 21, s=(4,), b=(4,)),
    case("y = RMSNormalization(x, s)", TOKENS, 23, s=(6,)),
    *(case(f"y = LpNormalization<p={order}, axis=1>(x)") for order in (1, 2)),
    *reduction_cases(),
    *attention_cases(),
    *(
        case(f"r = Relu(x) i = ArgMax<axis=1, {more}>(r) y = Cast<to=1>(i)")
        for more in ("keepdims=0", "select_last_index=1")
    ),
    case("y = Softmax<axis=2>(x)", MAPS, 11),
    case("y = Softmax<axis=1>(x)"),
    case("y = Reshape(x, s)", s=[0, -1, 3]),
    case("y = Reshape(x, s)", s=[-1, 14, 3]),
    case("y = Flatten<axis=2>(x)"),
    case("u = Unsqueeze(x, a) r = Relu(u) y = Squeeze(r, b)", a=[0, -1], b=[0]),
    case("u = Unsqueeze<axes=[1]>(x) r = Relu(u) y = Squeeze(r)", MAPS, 11),
    case(
        "t = Transpose<perm=[2,0,3,1]>(x) r = Reshape(t, s) y = Add(r, c)",
        s=[7, -1, 4],
        c=(7, 1, 4),
    ),
    case("y = Concat<axis=-2>(x, z, x)", PAIR),
    case("a, y, c = Split<axis=2, num_outputs=3>(x)"),
    case("a, b = Split<axis=1>(x, s) y = Concat<axis=1>(b, a)", s=[1, 3]),
    *(
        case("s = SplitToSequence<axis=2>(x, n) y = SequenceAt(s, i)", n=n, i=-1)
        for n in (3, [2, 5])
    ),
    case("s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, i)", i=2),
    case("y = Slice(x, b, e, a)", b=[0, 1, -4], e=[2**62, 3, -1], a=[0, 1, -1]),
    *(case("y = Slice(x, b, e, a, s)", b=[b, b], e=[9, 9], a=[2, 3], s=[2, 2]) for b in (0, 1)),
    case("y = Slice(x, b, e, a, s)", b=[-1], e=[-99], a=[1], s=[-1]),
    case("y = Slice<starts=[1], ends=[3], axes=[2]>(x)", MAPS, 9),
    *(case("y = Gather<axis=2>(x, i)", i=indices) for indices in (-1, [[0, 1], [5, 2]])),
    case("y = Gather(w, x)", "int64[N,5] x", w=(3, 4)),
    case("t = GatherND(weight, i) y = Add(x, t)", ROWS, weight=(3, 2), i=[[2, 1], [0, -1]] * 3),
    case("t = GatherElements(weight, i) y = Add(x, t)", ROWS, weight=(3,), i=[2, 1, 0, 0, 1, 1]),
    case("t = Trilu<upper=0>(weight) y = MatMul(x, t)", ROWS, weight=(6, 3)),
    case("y = Expand(x, s)", "float[N,1,3] x", s=[1, 4, 1]),
    case("y = Tile(x, r)", r=[1, 2, 1, 3]),
    *(
        case(f'y = Pad<mode="{mode}">(x, p, v)', MAPS, 19, p=[0, 0, 2, 1, 0, 0, 0, 3], v=1.5)
        for mode in ("constant", "reflect", "edge", "wrap")
    ),
    case("y = Pad<pads=[0,1,-1,0,0,0,0,-2]>(x)", MAPS, 9),
    *(
        case(f'y = DepthToSpace<blocksize=2, mode="{m}">(x)', "float[N,8,2,3] x")
        for m in ("DCR", "CRD")
    ),
    case("y = SpaceToDepth<blocksize=2>(x)", "float[N,3,4,6] x"),
    case(
        """s = Shape(x) n = Gather(s, o) u = Unsqueeze(n, a) t = Concat<axis=0>(u, rest)
           token = Expand(w, t) y = Concat<axis=1>(token, x)""",
        TOKENS,
        **{"o": 0, "a": [0], "rest": [1, 1], "w": (1, 2, 6)},
    ),
    case(
        """s = Shape<start=1, end=2>(x) wide = Equal(s, four)
           y = If(wide) <then_branch = a () => (float[N,4,7,6] p) { p = Relu(x) },
                         else_branch = b () => (float[N,4,7,6] q) { q = Neg(x) }>""",
        four=[4],
    ),
]


def imported_layers():
    net = lockstep.Net("imported.prototxt", "imported.caffemodel", lockstep.TRAIN)
    return net, [layer.type for layer in net.layers][1:]


class OperatorTest(ConversionTest):
    def compare(self, model, batch=3):
        inputs = inputs_for(model, batch)
        self.assert_same(self.run_imported(inputs), run_onnx("net.onnx", inputs))

    def test_each_operator_imports(self):
        for body, arguments, constants in CASES:
            with self.subTest((body, *arguments)):
                self.compare(write_model(body, *arguments, **constants))

    def test_every_operator_has_a_case(self):
        text = " ".join(body for body, _, _ in CASES)
        untested = {x for x in IMPORTERS if f" {x}(" not in text and f" {x}<" not in text}
        self.assertEqual(untested, {"MaxRoiPool"})  # The round trip of ROIPooling has it.

    def test_a_fixed_batch_becomes_free(self):
        body = "r = Reshape(x, s) y = Gemm(r, w)"
        write_model(body, "float[1,4,7,6] x", s=[1, 168], w=(168, 3))
        x = normal(3, 4, 7, 6)
        singles = [run_onnx("net.onnx", {"x": sample[None]})["y"] for sample in x]
        self.assert_same(self.run_imported({"x": x}), {"y": np.concatenate(singles)})

    def test_a_batch_of_one_inside_other_axes_keeps_the_samples_apart(self):
        body = "t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, s) m = MatMul(r, w) b = Reshape(m, u)"
        body += " y = Transpose<perm=[1,0,2]>(b)"
        write_model(body, "float[1,5,6] x", s=[5, 6], w=(6, 3), u=[5, 1, 3])
        x = normal(3, 5, 6)
        singles = [run_onnx("net.onnx", {"x": sample[None]})["y"] for sample in x]
        self.assert_same(self.run_imported({"x": x}), {"y": np.concatenate(singles)})

    def test_a_free_batch_that_is_not_really_free_is_refused_with_the_way_out(self):
        for body, constants in [
            ("s = Shape<end=1>(x) n = Cast<to=1>(s) y = Div(x, n)", {}),
            ("s = Shape<end=1>(x) n = Cast<to=1>(s) v = Div(w, n) y = MatMul(x, v)", {"w": (6, 3)}),
            ("y = Slice(x, b, e)", {"b": [0], "e": [2]}),
            ("r = Reshape(x, s) y = MatMul(r, w)", {"s": [1, -1], "w": (6, 3)}),
        ]:
            with self.subTest(body):
                write_model(body, ROWS, **constants)
                self.assert_refused(lambda: import_model("net.onnx", "a"), "--input_shape x=1x6")
                x = {"x": normal(1, 6)}
                results = self.run_imported(x, input_shapes={"x": (1, 6)})
                self.assert_same(results, run_onnx("net.onnx", x))

    def test_an_edited_fp16_model_that_only_the_checker_refuses_imports(self):
        weights = np.float16(normal(6, 3))
        model = write_model(
            "h = Cast<to=10>(x) m = MatMul(h, w) y = Cast<to=1>(m)", ROWS, w=weights
        )
        model.graph.node.append(model.graph.node.pop(0))
        model.graph.ClearField("name")
        model.graph.output[0].type.tensor_type.ClearField("shape")
        onnx.save(model, "net.onnx")
        x = normal(3, 6)
        self.assert_same(self.run_imported({"x": x}), {"y": x @ np.float32(weights)})

    def test_an_old_batch_norm_of_weights_is_computed_in_its_own_mode(self):
        x, w = normal(3, 2, 6), normal(1, 2, 6)
        standardised = (w - w.mean(2, keepdims=True)) / np.sqrt(w.var(2, keepdims=True) + 3)
        for outputs, factor in (("n", (w - 1) / 2), ("n, a, b, c, d", standardised)):
            body = f"{outputs} = BatchNormalization<epsilon=3.0>(w, o, z, o, o) y = Mul(x, n)"
            write_model(body, "float[N,2,6] x", 11, w=w, o=np.ones(2), z=np.zeros(2))
            self.assert_same(self.run_imported({"x": x}), {"y": x * factor})

    def test_a_norm_without_weights_gets_none(self):
        ones, zeros = (f"Constant<value=float[4] {{{x}, {x}, {x}, {x}}}>()" for x in (1, 0))
        self.compare(write_model(f"s = {ones} b = {zeros} y = InstanceNormalization(x, s, b)"))
        self.assertNotIn("Scale", imported_layers()[1])

    def test_outputs_keep_their_names_even_if_read_or_equal(self):
        self.compare(write_model("y = Relu(x) z = Neg(y) w = Identity(z)", outputs="y z w"))

    def test_activations_in_pieces_become_one_layer_and_a_product_takes_its_bias(self):
        model = write_model(
            """m = MatMul(x, w) l = Add(m, b) h = Mul(l, half) a = Div(l, root) e = Erf(a)
               p = Add(e, one) g = Mul(h, p) s = Sigmoid(g) y = Mul(g, s)""",
            TOKENS,
            **{"w": (6, 3), "b": (3,), "half": 0.5, "root": 2**0.5, "one": 1.0},
        )
        self.compare(model)
        self.assertEqual(imported_layers()[1], ["InnerProduct", "GELU", "Swish"])

    def test_batch_norm_stays_and_its_averages_move_on_as_in_onnx(self):
        mean = np.arange(4.0)
        body = 'y = BatchNormalization<momentum=0.75>(x, "bn1.weight", b, m, v)'
        write_model(body, **{"bn1.weight": (4,), "b": (4,), "m": mean, "v": VARIANCES})
        import_model("net.onnx", "imported")
        net, types = imported_layers()
        self.assertEqual(types, ["BatchNorm", "Scale"])
        x = normal(1, 4, 7, 6)
        net.forward(x=x)
        sums, _, weight = (blob.data for blob in net.params["bn1"])
        np.testing.assert_allclose(sums / weight, 0.75 * mean + 0.25 * x.mean((0, 2, 3)), atol=1e-5)

    def test_only_weights_learn(self):
        body = "n = Sub(x, mean) c = Conv(n, w) g = Mul(c, gain) y = Add(g, mask)"
        write_model(
            body, mean=(4, 1, 1), w=(4, 4, 1, 1), gain=(4, 1, 1), mask=[0.0] * 5 + [-np.inf]
        )
        import_model("net.onnx", "imported")
        layers = Path("imported.prototxt").read_text().split("layer {")[2:]
        self.assertEqual(["lr_mult: 0" in layer for layer in layers], [True, False, False, True])

    def test_one_error_lists_all_that_is_unsupported(self):
        write_model(
            """[first] a = Sin(x) [second] b = Sin(a) c = Softmax<axis=0>(b) d = Erf(c)
               e = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(d) f = other.Magic(e)
               s = Shape(f) r = Range(o, o, o) m = Mod(s, s) g = Reshape(f, m) y = Cos(g)
               unread = Tan(x)""",
            o=1,
        )
        message = self.assert_refused(
            lambda: import_model("net.onnx", "imported"),
            *['Sin: "first" and 1 more', "Softmax along the batch axis", "Erf outside a GELU"],
            *["MaxPool with dilations", "other.Magic", "Cos"],
        )
        self.assertNotRegex(message, "Tan|Mod|Reshape")

    def test_operators_that_the_opset_lacks_are_listed_with_the_others(self):
        write_model("r = Relu(x) a = Sin(r) b = Gelu(a) y = Magic(b)")
        self.assert_refused(
            lambda: import_model("net.onnx", "imported"), "Sin:", "Gelu that", "Magic that"
        )
        x = normal(2, 4, 7, 6)
        self.assert_same(self.run_imported({"x": x}, outputs=["r"]), {"r": np.maximum(x, 0)})

    def test_earlier_outputs_leave_out_what_is_unsupported(self):
        write_model("r = Relu(x) y = Sin(r)")
        x = normal(2, 4, 7, 6)
        self.assert_same(self.run_imported({"x": x}, outputs=["r"]), {"r": np.maximum(x, 0)})
        self.assert_refused(
            lambda: import_model("net.onnx", "other", outputs=["q"]), 'no tensor "q"'
        )

    def test_other_free_axes_need_a_shape(self):
        write_model("y = Relu(x)", "float[N,3,H,W] x")
        self.assert_refused(
            lambda: import_model("net.onnx", "a"), "Nx3xHxW", "--input_shape x=1x3x"
        )
        self.assert_refused(
            lambda: import_model("net.onnx", "a", input_shapes={"x": (1, 4, 5, 5)}), "only its free"
        )
        self.assert_refused(
            lambda: import_model("net.onnx", "a", input_shapes={"x": (0, 3, 5, 5)}), "at least 1"
        )
        import_model("net.onnx", "imported", input_shapes={"x": (8, 3, 5, 4)})
        self.assertEqual(imported_layers()[0].blobs["y"].data.shape, (8, 3, 5, 4))

    def test_damaged_models_are_refused(self):
        def convert():
            import_model("net.onnx", "imported")

        self.assert_refused(convert, "net.onnx", "No such file")
        model = write_model("y = Conv(x, w)", w=(3, 4, 3, 3))
        convert()
        for contents in (b"", b'name: "LeNet"\n', model.SerializeToString()[:-99]):
            Path("net.onnx").write_bytes(contents)
            self.assert_refused(convert, "net.onnx is not a")
        model.graph.initializer[0].dims[0] = 2
        onnx.save(model, "net.onnx")
        self.assert_refused(convert, "net.onnx")
        write_model("y = Conv(x, w)", w=(3, 5, 3, 3))
        self.assert_refused(convert, "3x5x3x3", "3x4x3x3")
        write_model("y = Reshape(x, s)", s=[0, 5])
        self.assert_refused(convert, "(Reshape) does not fit")
        write_model("y = MatMul(x, w)", w=[[np.nan]] * 6)
        self.assert_refused(convert, "MatMul with NaN")
        for body in ("y = Relu(absent)", "a = Relu(y) y = Relu(a)", "a = Relu(x)", "y = LRN(x)"):
            write_model(body)
            self.assert_refused(convert, "net.onnx is not a valid")
        write_model("y = Relu(x)", MAPS, 6)
        self.assert_refused(convert, "opset 6")

    def test_weights_in_another_file_are_read(self):
        model = write_model("y = Conv(x, w)", w=(3, 4, 3, 3))
        onnx.save(model, "net.onnx", save_as_external_data=True, location="w", size_threshold=0)
        self.compare(model)
        Path("w").unlink()
        self.assert_refused(lambda: import_model("net.onnx", "imported"), "net.onnx")
