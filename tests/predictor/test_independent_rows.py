"""A row depends on its own input alone, or the net is refused."""

from project import PredictorTest, expect_close, input_layer, np

ROWS = np.random.default_rng(1).normal(size=(6, 2, 2)).astype("f4")
SWAP = "permute_param { order: [1, 0] }"


def layer(kind, bottoms, top, fields=""):
    wires = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{top}" type: "{kind}" {wires} top: "{top}" {fields} }}\n'


def reshape(bottom, top, *dims):
    return layer("Reshape", bottom, top, f"reshape_param {{ shape {{ dim: {list(dims)} }} }}")


def ones(top, *dims):
    fields = f"dummy_data_param {{ shape {{ dim: {list(dims)} }} data_filler {{ value: 1 }} }}"
    return layer("DummyData", "", top, fields)


ACROSS = layer("Softmax", "data", "y", "softmax_param { axis: 0 }")
NORMED = layer("BatchNorm", "data", "y", "batch_norm_param { use_global_stats: false }")


class IndependentRowsTest(PredictorTest):
    def prepare(self, layers, batch=2, rows=ROWS):
        self.write("net.prototxt", input_layer([batch, 2, 2]) + layers)
        np.save(self.folder / "rows.npy", rows)

    def test_a_layer_that_mixes_samples_is_named(self):
        inline = "blobs { shape { dim: 2 } data: [1, 2] } "
        statistics = inline * 2 + "blobs { shape { dim: 1 } data: 1 } batch_norm"
        normed = NORMED.replace("batch_norm", statistics)
        mean = layer("Reduction", "data", "m", "reduction_param { operation: MEAN }")
        pairs = reshape("data", "p", -1, 8) + layer("Softmax", "p", "s")
        for layers, pattern in [
            (normed, '"y".*statistics of its batch.*use_global_stats'),
            (ACROSS, '"y".*combines different samples'),
            (mean + layer("Bias", "data m", "y"), '"m".*combines different samples'),
            (pairs + reshape("s", "y", -1, 4), '"s".*combines different samples'),
            (layer("Scale", "data", "y", inline + "scale_param { axis: 0 }"), "by its place"),
            (layer("Permute", "data", "y", SWAP), "not in the order of the samples"),
        ]:
            with self.subTest(pattern):
                self.prepare(layers)
                self.expect_refusal(pattern, input="rows.npy", batch_size=2)
                self.assertFalse((self.folder / "out").exists())

    def test_a_layer_that_is_random_outside_training_is_refused(self):
        self.prepare(layer("TanH", "data", "x") + layer("Dropout", "x", "y", "phase: TRAIN"))
        for size in (1, 2):
            self.expect_refusal('"y".*random.*Remove that phase', input="rows.npy", batch_size=size)
        self.assertFalse((self.folder / "out").exists())
        self.predict(input="rows.npy", blobs="x")
        expect_close(self.array("x"), np.tanh(ROWS))

        self.prepare(layer("Dropout", "data", "y"))
        self.predict(input="rows.npy", output="plain")
        expect_close(self.array("y", "plain"), ROWS)

    def test_only_a_batch_of_one_that_is_asked_for_excuses_it(self):
        self.prepare(ACROSS, batch=1, rows=ROWS[:1])
        self.expect_refusal("combines different samples", input="rows.npy")
        self.predict(input="rows.npy", batch_size=1)
        expect_close(self.array("y"), np.ones((1, 2, 2)))

    def test_moved_samples_and_mixing_elsewhere_are_taken(self):
        moved = layer("Permute", "data", "t", SWAP)
        moved += layer("Softmax", "t", "s", "softmax_param { axis: 0 }")
        self.prepare(ACROSS + moved + layer("Permute", "s", "z", SWAP))
        self.predict(input="rows.npy", blobs="z")
        expect_close(self.array("z"), np.exp(ROWS) / np.exp(ROWS).sum(1, keepdims=True))

    def test_a_recurrent_layer_starts_each_batch_afresh(self):
        identity = "blobs { shape { dim: [2, 2] } data: [1, 0, 0, 1] } "
        zeros = "blobs { shape { dim: 2 } data: [0, 0] } "
        blobs = identity + zeros + identity * 2 + zeros
        layers = ones("continues", 2, 3) + layer("Permute", "data", "t", SWAP)
        layers += layer("RNN", "t continues", "h", blobs + "recurrent_param { num_output: 2 }")
        rows = np.tile(ROWS, (8, 1, 1))
        self.prepare(layers + layer("Permute", "h", "y", SWAP), batch=3, rows=rows)
        self.predict(input="rows.npy", batch_size=3)
        first = np.tanh(rows[:, 0])
        expect_close(self.array("y"), np.tanh(np.stack([first, np.tanh(rows[:, 1] + first)], 1)))
