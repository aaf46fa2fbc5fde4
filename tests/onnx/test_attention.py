"""Attention becomes one layer however a model writes it, and what only resembles it does not."""

import re
from pathlib import Path

from support import ConversionTest, inputs_for, normal, np, run_onnx, write_model

TOKENS = "float[N,5,8] x"
LATER = np.triu(np.ones((5, 5), bool), 1)
CONSTANTS = {
    **{"w": (8, 24), "b": (24,), "wq": (8, 8), "wk": (8, 8), "wv": (8, 8), "wo": (8, 8)},
    **{"packed": [0, 5, 3, 2, 4], "heads": [0, 5, 2, 4], "tokens": [-1, 5, 8], "rows": [-1, 8]},
    **{"joined": [5, -1, 4], "thirds": [5, -1, 3, 8], "by_time": [5, -1, 8]},
    **{"matrices": [-1, 5, 4], "squares": [-1, 5, 5], "apart": [-1, 2, 5, 4]},
    **{"i0": 0, "i1": 1, "i2": 2, "half": 0.5, "root": 0.5**0.5, "two": 2.0, "low": -1e30},
    **{"causal_mask": np.where(LATER, -np.inf, 0), "later": LATER, "seen": ~LATER},
    **{"weak_mask": np.where(LATER, -2.0, 0), "anticausal_mask": np.where(LATER.T, -1e30, 0)},
    "position_bias": (2, 5, 5),
}

# Each of these makes q, k and v, as samples x heads x tokens x features.
UNBOUND = """m = MatMul(x, w) p = Add(m, b) r = Reshape(p, packed)
             t = Transpose<perm=[2,0,3,1,4]>(r)
             q = Gather(t, i0) k = Gather(t, i1) v = Gather(t, i2)"""
BY_HEAD = " ".join(
    f"{n}2 = Reshape({n}1, heads) {n} = Transpose<perm=[0,2,1,3]>({n}2)" for n in "qkv"
)
SPLIT = "p = MatMul(x, w) q1, k1, v1 = Split<axis=2, num_outputs=3>(p) " + BY_HEAD
SEPARATE = " ".join(f"{n}1 = MatMul(x, w{n})" for n in "qkv") + " " + BY_HEAD

TURN = "kt = Transpose<perm=[0,1,3,2]>(k) "
SCALED = TURN + "d = MatMul(q, kt) e = Mul(d, half) "
ATTEND = "a = Softmax(s) o = MatMul(a, v) "
PROJECT = "u = Transpose<perm=[0,2,1,3]>(o) f = Reshape(u, tokens) y = MatMul(f, wo)"


def layers():
    """Gives the type and the number of bottoms of each imported layer but the Input."""
    texts = Path("imported.prototxt").read_text().split("\nlayer {")[2:]
    return [(re.search(r'type: "(\w+)"', text)[1], text.count("bottom:")) for text in texts]


class AttentionTest(ConversionTest):
    def imported(self, body, inputs=TOKENS, opset=18):
        """Checks the results, and gives the layers."""
        used = {name: x for name, x in CONSTANTS.items() if re.search(rf"\b{name}[,)]", body)}
        given = inputs_for(write_model(body, inputs, opset, **used), 3)
        given = {name: x / 4 for name, x in given.items()}
        self.assert_same(self.run_imported(given), run_onnx("net.onnx", given))
        return layers()

    def assert_packed(self, body, opset=18):
        with self.subTest(body):
            expected = [("InnerProduct", 1), ("Attention", 1), ("InnerProduct", 1)]
            self.assertEqual(self.imported(body, opset=opset), expected)

    def test_the_scale_may_be_anywhere(self):
        for scores in [
            TURN + "c = Mul(q, half) s = MatMul(c, kt)",
            "c = Mul(k, half) kt = Transpose<perm=[0,1,3,2]>(c) s = MatMul(q, kt)",
            TURN + "c = Mul(q, root) d = Mul(kt, root) s = MatMul(c, d)",
            TURN + "d = MatMul(q, kt) s = Div(d, two)",
        ]:
            self.assert_packed(f"{UNBOUND} {scores} {ATTEND} {PROJECT}")

    def test_a_causal_mask_may_be_added_or_selected(self):
        for mask in ["Add(e, causal_mask)", "Where(seen, e, low)", "Where(later, low, e)"]:
            self.assert_packed(f"{SPLIT} {SCALED} s = {mask} {ATTEND} {PROJECT}")
        self.assert_packed(f"{SPLIT} o = Attention<is_causal=1>(q, k, v) {PROJECT}", 23)

    def test_samples_and_heads_may_share_an_axis(self):
        self.assert_packed(
            f"""{SPLIT} {SCALED} s = Reshape(e, squares) a = Softmax(s) j = Reshape(v, matrices)
                g = MatMul(a, j) o = Reshape(g, apart) {PROJECT}"""
        )

    def test_tokens_may_come_before_samples_as_in_multihead_attention(self):
        parts = " ".join(
            f"{n}1 = Gather<axis=2>(r, i{i}) {n}2 = Reshape({n}1, joined) "
            f"{n} = Transpose<perm=[1,0,2]>({n}2)"
            for i, n in enumerate("qkv")
        )
        self.assert_packed(
            f"""t = Transpose<perm=[1,0,2]>(x) m = MatMul(t, w) p = Add(m, b) r = Reshape(p, thirds)
                {parts} kt = Transpose<perm=[0,2,1]>(k) c = Mul(q, half) s = MatMul(c, kt) {ATTEND}
                u = Transpose<perm=[1,0,2]>(o) f = Reshape(u, rows) g = MatMul(f, wo)
                h = Reshape(g, by_time) y = Transpose<perm=[1,0,2]>(h)"""
        )

    def test_separate_products_are_three_bottoms_and_the_query_takes_an_unusual_scale(self):
        products, end = [("InnerProduct", 1)] * 3, [("Attention", 3), ("InnerProduct", 1)]
        usual = self.imported(f"{SEPARATE} {SCALED} s = Identity(e) {ATTEND} {PROJECT}")
        self.assertEqual(usual, products + end)
        unscaled = self.imported(f"{SEPARATE} {TURN} s = MatMul(q, kt) {ATTEND} {PROJECT}")
        self.assertEqual(unscaled, [*products, ("Power", 1), *end])

    def test_thirds_in_another_order_are_not_taken_as_packed(self):
        swapped = SPLIT.replace("q1, k1, v1", "k1, q1, v1")
        found = self.imported(f"{swapped} {SCALED} s = Identity(e) {ATTEND} {PROJECT}")
        self.assertIn(("Attention", 3), found)
        self.assertNotIn(("Permute", 1), found)

    def test_other_masks_and_axes_stay_written_out(self):
        for weights in [
            *(
                f"s = Add(e, {addend}) a = Softmax(s)"
                for addend in ("weak_mask", "anticausal_mask", "position_bias")
            ),
            "s = Where(seen, e, two) a = Softmax(s)",
            "s = Tanh(e) a = Softmax(s)",
            "a = Softmax<axis=2>(e)",
        ]:
            with self.subTest(weights):
                found = self.imported(f"{SPLIT} {SCALED} {weights} o = MatMul(a, v) {PROJECT}")
                self.assertIn(("Softmax", 1), found)

    def test_random_transposes_around_a_product_keep_the_samples_apart(self):
        """At a batch of 1, a transpose of only the batch axis leaves the elements' order."""
        random, x, cancelled = np.random.default_rng(0), normal(3, 2, 2, 4), 0
        for _ in range(24):
            first, second = ([*random.permutation(3).tolist(), 3] for _ in range(2))
            body = f"""t = Transpose<perm={first}>(x) m = MatMul(t, w)
                       y = Transpose<perm={second}>(m)"""
            weights = normal(4, 3)
            write_model(body, f"float[{random.choice(['1', 'N'])},2,2,4] x", w=weights)
            y = (x.transpose(first) @ weights).transpose(second)
            self.assert_same(self.run_imported({"x": x}), {"y": y})
            if np.take(first, second).tolist() == [0, 1, 2, 3]:
                self.assertEqual(layers(), [("InnerProduct", 1)])
                cancelled += 1
        self.assertGreater(cancelled, 2)
