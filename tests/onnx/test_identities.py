"""An operator that changes its input is followed or refused, and never passed over."""

from support import ConversionTest, import_model, lockstep, normal, np, onnx, run_onnx, write_model

ROWS = "float[N,4] x"
TYPES = onnx.TensorProto.DataType


class IdentityTest(ConversionTest):
    def refuse(self, phrase, *model, **constants):
        with self.subTest(model):
            write_model(*model, **constants)
            self.assert_refused(lambda: import_model("net.onnx", "imported"), phrase)

    def compare(self, x, *model, **constants):
        with self.subTest(model):
            write_model(*model, **constants)
            self.assert_same(self.run_imported({"x": x}), run_onnx("net.onnx", {"x": x}))

    def test_a_cast_to_a_type_that_lacks_the_numbers_is_refused(self):
        for name in ("INT4", "UINT4", "INT8", "UINT8", "INT16", "FLOAT8E5M2", "FLOAT8E4M3FN"):
            number = TYPES.Value(name)
            like = np.zeros(1, onnx.helper.tensor_dtype_to_np_dtype(number))
            for cast in (f"Cast<to={number}>(x)", "CastLike(x, like)"):
                for inputs in (ROWS, "int64[N,4] x"):
                    self.refuse(
                        f"to {name}", f"c = {cast} y = Cast<to=1>(c)", inputs, 21, like=like
                    )

    def test_a_cast_like_a_computed_tensor_has_that_tensors_type(self):
        body = "c = CastLike(x, z) y = Cast<to=1>(c)"
        self.refuse("to INT8", body, ROWS + ", int8[N,1] z")
        self.refuse("to integers", body, ROWS + ", int64[N,1] z")
        body = "b = Greater(x, o) c = CastLike(x, b) y = Cast<to=1>(c)"
        self.compare(np.float32([[0, 2.25, -1, 0]]), body, ROWS, o=0.0)

    def test_a_cast_to_a_wider_type_is_followed(self):
        body = "a = Cast<to=5>(x) b = Cast<to=7>(a) c = Sub(b, k) y = Cast<to=1>(c)"
        self.compare(np.uint8([[0, 255]]), body, "uint8[N,2] x", k=1)

    def test_a_cast_that_only_rounds_to_16_bits_is_refused(self):
        self.refuse("to 16 bits", "h = Cast<to=10>(x) y = Cast<to=1>(h)", ROWS)
        self.refuse("to 16 bits", "y = CastLike(x, like)", ROWS, like=np.zeros(1, np.float16))

    def test_learned_weights_are_not_quantised_once_and_for_all(self):
        body = "q = Cast<to=3>(w) r = Cast<to=1>(q) y = MatMul(x, r)"
        self.refuse("--frozen", body, ROWS, w=(4, 2))

    def test_integers_that_would_wrap_or_round_are_refused(self):
        self.refuse("of integers", "s = Add(x, x) y = Cast<to=1>(s)", "uint8[N,4] x")
        self.refuse("of integers", "s = ReduceMean(x, a) y = Cast<to=1>(s)", "int64[N,4] x", a=[1])
        self.refuse("of integers", "s = Pow(x, p) y = Cast<to=1>(s)", "int64[N,4] x", p=0.5)

    def test_a_resize_that_crops_at_the_same_size_is_refused(self):
        body = 'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, r, s)'
        self.refuse("tf_crop_and_resize", body, ROWS, r=[0, 0, 1, 0.5], s=[1.0, 1.0])

    def test_where_does_not_see_the_branch_that_it_does_not_take(self):
        body = "p = Greater(x, o) l = Log(x) r = Reciprocal(x) a = Mul(l, r) y = Where(p, a, x)"
        self.compare(np.float32([[-1, 0, 2, 3]]), body, ROWS, o=0.0)

    def test_a_row_that_is_wholly_hidden_gets_what_its_guard_gives(self):
        x = np.float32([[1, 2, -1, 3], [-1, -2, -3, -4]])
        guard = " s = Softmax(m) n = IsNaN(s) y = Where(n, o, s)"
        body = "t = MatMul(x, w) p = Greater(x, o) m = Where(p, t, hidden)" + guard
        self.compare(x, body, ROWS, w=(4, 4), o=0.0, hidden=-np.inf)
        self.compare(np.where(x > 0, x, -np.inf), "m = Identity(x)" + guard, ROWS, o=0.0)

    def test_attention_gives_zeros_for_a_query_that_sees_no_key(self):
        x = normal(2, 1, 2, 3)
        mask = np.array([[True, False], [False, False]])
        write_model("y = Attention(x, x, x, m)", "float[N,1,2,3] x", 23, m=mask)
        self.assert_same(self.run_imported({"x": x}), {"y": x * [[1], [0]]})

    def test_a_batch_of_one_serves_larger_batches_wherever_a_reshape_puts_it(self):
        shapes = [[12], [1, 12], [3, 4], [3, 1, 4], [1, 3, 4], [2, 1, 1, 6], [4, 3, 1], [2, 2, 3]]
        random, x, imported = np.random.default_rng(0), normal(3, 3, 4), 0
        for _ in range(30):
            middle = shapes[random.integers(len(shapes))]
            order, axis = random.permutation(3), random.integers(len(middle))
            body = f"""t = Transpose<perm={order.tolist()}>(x) r = Reshape(t, s)
                       m = Softmax<axis={axis}>(r) b = Reshape(m, u)
                       y = Transpose<perm={np.argsort(order).tolist()}>(b)"""
            write_model(body, "float[1,3,4] x", s=middle, u=np.take([1, 3, 4], order))
            singles = [run_onnx("net.onnx", {"x": sample[None]})["y"] for sample in x]
            try:
                y = self.run_imported({"x": x})["y"]
            except lockstep.Error as error:
                self.assertRegex(str(error), "batch axis|spreads the samples")
                continue
            imported += 1
            self.assert_same({"y": y}, {"y": np.concatenate(singles)})
        self.assertGreater(imported, 10)
