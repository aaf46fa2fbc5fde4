"""An imported net takes the step of SGD that finite differences in ONNX Runtime give."""

import copy
from pathlib import Path

from support import (
    ConversionTest,
    import_model,
    inputs_for,
    lockstep,
    normal,
    np,
    onnx,
    onnx_session,
    run_lockstep,
    run_onnx,
    write_model,
)

IMAGES = "float[N,2,3,3] x"
TOKENS = "float[N,3,4] x"
ROWS = "float[N,4] x"
IDS = "int64[N,3] x"
POSITIVE = np.linspace(0.5, 2, 4)
HIDDEN = np.triu(np.full((3, 4), -100.0), 1)
FLOAT_ZERO = "Constant<value=float {0}>()"
CALL = "%y = call_function[target=torch.ops.aten.{}.default](args = ({}), kwargs = {{}})"


def annotate(message, key, value):
    message.metadata_props.add(key=key, value=value)


def as_from_torch_export(model, buffers=(), **calls):
    """Adds the metadata that PyTorch's newer exporter writes. `calls` go by the nodes' outputs."""
    model.producer_name = "pytorch"
    lines = []
    for tensor in model.graph.initializer:
        kind = "BUFFER" if tensor.name in buffers else "PARAMETER"
        lines.append(f"p_{tensor.name.replace('.', '_')}: {kind} target='{tensor.name}'")
        info = model.graph.value_info.add(name=tensor.name)
        info.type.tensor_type.elem_type = tensor.data_type
        annotate(info, "pkg.torch.export.graph_signature.InputSpec.kind", kind)
    annotate(model.graph, "pkg.torch.export.ExportedProgram.graph_signature", "\n".join(lines))
    for node in model.graph.node:
        if node.output[0] in calls:
            annotate(node, "pkg.torch.onnx.fx_node", CALL.format(*calls[node.output[0]]))
    return model


def layers_of(kind):
    net = lockstep.proto.caffe_pb2.NetParameter.FromString(Path("imported.caffemodel").read_bytes())
    return [layer for layer in net.layer if layer.type == kind]


def reference_step(model, inputs, learned):
    """Gives the rate at which the largest weight moves by 0.1, and y after that step."""
    model = copy.deepcopy(model)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    weights = {name: onnx.numpy_helper.to_array(stored[name]).copy() for name in learned}
    for name, array in weights.items():
        model.graph.initializer.remove(stored[name])
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, array.shape))
    session = onnx_session(model.SerializeToString())

    def loss_with(name, index, change):
        changed = weights[name].copy()
        changed[index] += change
        return np.square(np.float64(session.run(["y"], {**inputs, **weights, name: changed}))).sum()

    def slope(name, index, step=0.008):
        near, far = (
            loss_with(name, index, h) - loss_with(name, index, -h) for h in (step, 2 * step)
        )
        return (8 * near - far) / (12 * step)

    gradients = {
        name: np.reshape([slope(name, index) for index in np.ndindex(array.shape)], array.shape)
        for name, array in weights.items()
    }
    rate = 0.1 / max(np.abs(gradient).max() for gradient in gradients.values())
    stepped = {name: np.array(weights[name] - rate * gradients[name], "f") for name in weights}
    return rate, session.run(["y"], {**inputs, **stepped})[0]


class TrainingTest(ConversionTest):
    def compare(self, model, trained, source=None, **options):
        """`source` is the model before an exporter changed it, and `trained` are its weights."""
        onnx.save(model, "net.onnx")
        inputs = inputs_for(model, 4)
        rate, y = reference_step(source or model, inputs, trained.split())
        self.assert_same({"y": self.step_imported(inputs, rate, **options)}, {"y": y})

    def check(self, body, inputs, learned, opset=18, **constants):
        with self.subTest(body):
            self.compare(write_model(body, inputs, opset, **constants), learned)

    def test_a_weight_of_several_operators_stays_one(self):
        for operator, inputs, shapes in [
            ("Conv({}, w, b)", IMAGES, [(2, 2, 1, 1), (2,)]),
            ("ConvTranspose({}, w, b)", IMAGES, [(2, 2, 2, 2), (2,)]),
            ("Gemm({}, w, b)", ROWS, [(4, 4), (4,)]),
            ("Gemm<transB=1, alpha=0.5, beta=2.0>({}, w, b)", ROWS, [(4, 4), (4,)]),
            ("LayerNormalization({}, w, b)", TOKENS, [(4,), (4,)]),
            ("InstanceNormalization({}, w, b)", IMAGES, [(2,), (2,)]),
            ("PRelu({}, w)", IMAGES, [(2, 1, 1)]),
            ("MatMul(w, {})", TOKENS, [(3, 3)]),
        ]:
            body = (
                f"a = {operator.format('x')} t = Tanh(x) c = {operator.format('t')} y = Add(a, c)"
            )
            weights = dict(zip("wb", shapes))
            self.check(body, inputs, " ".join(weights), **weights)

    def test_a_weight_stays_one_in_any_form(self):
        body = "c = Conv(x, w) t = Tanh(c) y = ConvTranspose(t, w)"
        self.check(body, IMAGES, "w", w=(3, 2, 2, 2))
        body = "a = Gemm<transB=1>(x, w) t = Tanh(a) y = MatMul(t, w)"
        self.check(body, ROWS, "w", w=(2, 4))
        body = (
            "c = Conv(x, w) f = Flatten(x) m = Flatten(w) g = Gemm<transB=1>(f, m) h = Flatten(c)"
        )
        self.check(body + " y = Mul(g, h)", IMAGES, "w", w=(2, 2, 3, 3))
        body = "a = MatMul(x, w) s = Add(a, b) t = Tanh(s) i = Identity(b) y = Sub(t, i)"
        self.check(body, ROWS, "w b", w=(4, 2), b=(2,))

    def test_an_embedding_and_its_head_hold_one_table(self):
        body = "e = Gather(w, x) t = Tanh(e) h = Transpose(w) y = MatMul(t, h)"
        self.check(body, IDS, "w", w=(3, 4))
        holders = layers_of("Embed") + layers_of("InnerProduct")
        self.assertEqual([layer.param[0].name for layer in holders], ["w", "w"])

    def test_a_head_that_the_exporter_has_transposed_is_tied_again(self):
        table = normal(3, 4)
        source = write_model("e = Gather(w, x) h = Transpose(w) y = MatMul(e, h)", IDS, w=table)
        body = 'e = Gather(w, x) y = MatMul(e, "onnx::MatMul_9")'
        self.compare(write_model(body, IDS, w=table, **{"onnx::MatMul_9": table.T}), "w", source)

    def test_parameters_that_are_only_equal_are_not_tied(self):
        body = 'a = Gemm(x, w, "a.bias") t = Tanh(a) y = Gemm(t, v, "{}.bias")'
        weights = {"w": (4, 4), "v": (4, 4), "a.bias": np.zeros(4)}
        source = write_model(body.format("b"), ROWS, **weights, **{"b.bias": np.zeros(4)})
        older = write_model('"b.bias" = Identity("a.bias") ' + body.format("b"), ROWS, **weights)
        self.compare(older, "w v a.bias b.bias", source)
        newer = as_from_torch_export(copy.deepcopy(source), y=("linear", "%t, %p_v, %p_b_bias"))
        newer.graph.node[-1].input[2] = "a.bias"
        self.compare(newer, "w v a.bias b.bias", source)

    def test_a_buffer_among_joined_parameters_freezes_only_itself(self):
        body = "b = Concat<axis=0>(q, k, v) y = Gemm(x, w, b)"
        model = write_model(body, ROWS, w=(4, 3), q=(1,), k=(1,), v=(1,))
        self.compare(as_from_torch_export(model, ["k"], b=("cat", "[%p_q, %p_k, %p_v],")), "w q v")

    def test_a_table_stays_a_table(self):
        start = "p = MatMul(x, w) s = Tanh(p)"
        for lookup, table, index in [
            ("b = Gather(table, i)", (3,), [0, 1, -1, 1]),
            ("b = Gather(table, i)", (2, 4), [1, 0, 1]),
            ("b = Gather<axis=1>(table, i)", (3, 2), [0, 1, 1, 0]),
            ("r = Gather(table, i) b = Transpose(r)", (2, 3), [0, 1, 1, 0]),
            ("h = Tanh(table) b = Gather(h, i)", (5,), [[0, 1, 2, 3], [4, 0, 1, 2], [3, 4, 0, 1]]),
            ("b = GatherND(table, i)", (2, 4), [[1], [0], [1]]),
            ("b = Tile(table, i)", (1, 2), [3, 2]),
        ]:
            body = f"{start} {lookup} y = Add(s, b)"
            self.check(body, TOKENS, "w table", w=(4, 4), table=table, i=index)
        body = "scaled = Mul(w, root) y = Gather(scaled, x)"
        self.check(body, IDS, "w", w=(3, 2), root=2.0)

    def test_weights_that_are_repeated_for_each_sample_are_one(self):
        start = "n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) each = Expand(token, s)"
        for body in (
            "c = Concat<axis=1>(each, x) y = MatMul(c, w)",
            "q = MatMul(each, w) k = Transpose<perm=[0,2,1]>(x) y = MatMul(q, k)",
        ):
            self.check(f"{start} {body}", TOKENS, "token w", rest=[1, 1], token=(1, 2, 4), w=(4, 4))

    def test_a_constant_whose_samples_differ_only_by_rounding_is_one(self):
        def write_rows_apart_by(distance):
            rows = np.float32([POSITIVE, POSITIVE + distance])
            write_model("p = MatMul(x, w) y = Add(p, grid)", "float[2,4] x", w=(4, 4), grid=rows)

        write_rows_apart_by(2e-7)
        import_model("net.onnx", "imported")
        self.assertEqual(len(layers_of("InnerProduct")), 1)
        write_rows_apart_by(1e-4)
        self.assert_refused(lambda: import_model("net.onnx", "a"), "from sample to sample")

    def test_weights_that_are_computed_train_what_they_are_computed_from(self):
        body = "d = MatMul(u, v) s = Add(w, d) y = Gemm<transB=1>(x, s)"
        self.check(body, ROWS, "u v w", u=(3, 1), v=(1, 4), w=(3, 4))
        body = "q, k = Split<num_outputs=2>(w) a = Gemm<transB=1>(x, q) y = MatMul(a, k)"
        self.check(body, ROWS, "w", w=(4, 4))
        body = "n = ReduceL2(v, axes) d = Div(v, n) w = Mul(d, g) y = Conv(x, w, b)"
        self.check(body, IMAGES, "v g b", v=(2, 2, 2, 2), g=(2, 1, 1, 1), b=(2,), axes=[1, 2, 3])
        body = "n = ReduceL2(v) w = Div(v, n) y = ConvTranspose(x, w)"
        self.check(body, IMAGES, "v", v=(2, 1, 2, 2))
        body = "w = Mul(weight_orig, weight_mask) y = MatMul(x, w)"
        self.check(body, ROWS, "weight_orig", weight_orig=(4, 2), weight_mask=np.tri(4, 2))
        body = "m = MatMul(x, w) s = Exp(logit_scale) y = Mul(m, s)"
        self.check(body, ROWS, "w logit_scale", w=(4, 2), logit_scale=0.5)
        body = "s = Add(weight, one) y = LayerNormalization(x, s)"
        self.check(body, TOKENS, "weight", weight=(4,), one=1.0)

    def test_a_net_with_computed_weights_exports_again(self):
        body = "w = Tanh(v) c = Conv(x, w, b) y = Where(k, c, z)"
        model = write_model(body, IMAGES, v=(2, 2, 2, 2), b=(2,), k=[True, False], z=1.0)
        inputs = inputs_for(model, 3)
        expected = run_onnx("net.onnx", inputs)
        self.export(*import_model("net.onnx", "imported"))
        self.assert_same(run_onnx("net.onnx", inputs), expected)

    def test_no_bias_and_no_scale_appears(self):
        body = f"o = {FLOAT_ZERO} n = Shape<end=1>(w) b = Expand(o, n) y = "
        self.check(body + "Gemm<transB=1>(x, w, b)", ROWS, "w", w=(3, 4))
        self.check(body + "LayerNormalization(x, w, b)", TOKENS, "w", w=(4,))
        self.check(body + "InstanceNormalization(x, w, b)", IMAGES, "w", w=(2,))
        self.check(body + "Conv(x, w, b)", IMAGES, "w", w=(3, 2, 1, 1))
        self.assertEqual(len(layers_of("Convolution")[0].blobs), 1)
        body = "m = MatMul(x, w) k = Constant<value=float[2] {1, 2}>() y = Add(m, k)"
        self.check(body, ROWS, "w", w=(4, 2))

    def test_masks_stay_fixed_whatever_their_names(self):
        for operator, name, mask in [
            ("Add", "attn_mask", (3, 4)),
            ("Add", "m", HIDDEN),
            ("Mul", "attn.bias", np.tri(3, 4)),
        ]:
            body = f'p = MatMul(x, w) s = {operator}(p, "{name}") y = Softmax(s)'
            self.check(body, TOKENS, "w", w=(4, 4), **{name: mask})

    def test_a_scale_of_the_input_is_fixed_unless_it_belongs_to_a_norm(self):
        self.check("s = Mul(x, g) y = MatMul(s, w)", ROWS, "w", w=(4, 4), g=POSITIVE)
        body = """q = Mul(x, x) e = Constant<value=int64[1] {1}>() t = ReduceSum(q, e) r = Sqrt(t)
                  n = Div(x, r) s = Mul(n, g) y = MatMul(s, w)"""
        self.check(body, ROWS, "w g", w=(4, 4), g=POSITIVE)
        body = """e = Constant<value=int64[1] {1}>() m = ReduceMean(x, e) c = Sub(x, m)
                  s = Mul(c, g) y = MatMul(s, w)"""
        self.check(body, ROWS, "w", w=(4, 4), g=POSITIVE)

    def test_a_norm_that_is_written_out_stays_fixed(self):
        body = """p = MatMul(x, w) d = Sqrt("n.running_var") f = Div("n.weight", d) s = Mul(p, f)
                  m = Mul("n.running_mean", f) b = Sub("n.bias", m) y = Add(s, b)"""
        norm = dict.fromkeys(["n.weight", "n.bias", "n.running_mean", "n.running_var"], POSITIVE)
        self.check(body, ROWS, "w", w=(4, 4), **norm)
        body = 'c = Conv(x, w) s = Mul(c, "onnx::Mul_7") y = Add(s, "onnx::Add_8")'
        folded = dict.fromkeys(["onnx::Mul_7", "onnx::Add_8"], (1, 2, 1, 1))
        self.check(body, IMAGES, "w", w=(2, 2, 1, 1), **folded)

    def test_what_torch_export_records_overrules_the_names(self):
        body = "p = MatMul(x, w) s = Mul(p, mask) t = Add(s, bias) y = Mul(t, one)"
        model = write_model(body, ROWS, w=(4, 2), mask=(2,), bias=(2,), one=0.7)
        self.compare(as_from_torch_export(model, ["bias"]), "w mask one")

    def test_a_batch_norm_of_buffers_keeps_its_statistics(self):
        body = "p = MatMul(x, w) y = BatchNormalization(p, s, b, m, v)"
        model = write_model(body, ROWS, w=(4, 4), s=(4,), b=(4,), m=(4,), v=POSITIVE)
        self.compare(model, "w", frozen=["?"], learned=["w"])
        self.compare(as_from_torch_export(model, list("sbmv")), "w")

    def test_a_training_export_tells_which_norms_and_dropouts_are_in_eval_mode(self):
        body = """a, i, j = BatchNormalization<training_mode=1>(x, s, b, m, v)
                  c = BatchNormalization(a, s, b, n, v)
                  d = Dropout(c, r, yes) y = Dropout(d, r, no)"""
        constants = {"s": (4,), "b": (4,), "m": (4,), "n": (4,), "v": POSITIVE}
        write_model(body, ROWS, **constants, r=0.25, yes=True, no=False)
        import_model("net.onnx", "imported")
        frozen = [layer.batch_norm_param.use_global_stats for layer in layers_of("BatchNorm")]
        self.assertEqual(frozen, [False, True])
        self.assertEqual([x.dropout_param.dropout_ratio for x in layers_of("Dropout")], [0.25])

    def test_a_norm_that_is_applied_twice_moves_one_mean_by_the_files_momentum(self):
        body = "a = BatchNormalization(x, s, b, m, v) y = BatchNormalization(a, s, b, m, v)"
        scale, bias, mean = (normal(4, seed=seed) for seed in range(3))
        x = inputs_for(write_model(body, ROWS, s=scale, b=bias, m=mean, v=POSITIVE), 5)["x"]
        self.step_imported({"x": x}, 0)
        net = lockstep.Net("imported.prototxt", "stepped.caffemodel", lockstep.TEST)
        for layer in layers_of("BatchNorm"):
            sums, _, weight = (blob.data for blob in net.params[layer.name])
            expected = 0.9 * (0.9 * mean + 0.1 * x.mean(0)) + 0.1 * bias
            np.testing.assert_allclose(sums / weight, expected, atol=1e-5)

    def test_detach_and_a_padding_index_stop_the_gradient(self):
        table, ids = normal(3, 2), np.int64([[0, 1, 2], [1, 1, 0]])
        model = write_model("e = Gather(w, x) d = Identity(e) y = Mul(e, d)", IDS, w=table)
        calls = {"e": ("embedding", "%p_w, %x, 0"), "d": ("detach", "%e,")}
        onnx.save(as_from_torch_export(model, **calls), "net.onnx")
        stepped = table - 0.01 * 2 * table**3 * [[0], [3], [1]]
        self.assert_same({"y": self.step_imported({"x": ids}, 0.01)}, {"y": stepped[ids] ** 2})

    def test_weights_in_constant_nodes_learn_if_the_file_has_no_others(self):
        source = write_model("y = MatMul(x, w)", ROWS, w=[[1.0], [2.0], [3.0], [4.0]])
        body = "w = Constant<value=float[4,1] {1, 2, 3, 4}>() y = MatMul(x, w)"
        self.compare(write_model(body, ROWS), "w", source)

    def test_an_operator_on_learned_weights_is_refused_unless_they_are_frozen(self):
        model = write_model("s = Sin(weight) y = Mul(x, s)", ROWS, weight=(4,))
        self.assert_refused(lambda: import_model("net.onnx", "a"), "Sin", "--frozen")
        self.assert_refused(lambda: import_model("net.onnx", "a", frozen=["b*"]), 'no weight "b*"')
        inputs = inputs_for(model, 2)
        results = run_lockstep(*import_model("net.onnx", "a", frozen="*"), inputs)
        self.assert_same(results, run_onnx("net.onnx", inputs))

    def test_weights_that_the_exporter_has_folded_bring_a_warning(self):
        write_model('y = Conv(x, "onnx::Conv_5")', IMAGES, **{"onnx::Conv_5": (2, 2, 1, 1)})
        with self.assertWarnsRegex(UserWarning, "onnx::Conv_5.*do_constant_folding=False"):
            import_model("net.onnx", "imported")
