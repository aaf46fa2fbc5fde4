"""Images of several sizes, and texts of several lengths, each give what they would alone."""

import json

import numpy as np
from project import (
    BODY,
    TRANSFORM,
    PredictorTest,
    expect_close,
    input_layer,
    make_weights,
    pixels,
    prepared,
    save_weights,
)

MAPS = BODY[: BODY.index('layer { name: "conv2"')]
POOL = """layer { name: "pool" type: "Pooling" bottom: "conv1" top: "pool"
  pooling_param { pool: AVE global_pooling: true } }"""
SIZES = [(8, 8), (5, 13), (8, 8), (21, 9), (5, 13), (1, 1), (8, 8)]
MEAN_OF_TOKENS = """
layer { name: "mask" type: "Threshold" bottom: "data" top: "mask"
  threshold_param { threshold: -1 } }
layer { name: "ids" type: "ReLU" bottom: "data" top: "ids" }
layer { name: "words" type: "Embed" bottom: "ids" top: "words"
  embed_param { input_dim: 9 num_output: 3 bias_term: false } }
layer { name: "placed" type: "PositionEmbed" bottom: "words" top: "placed"
  position_embed_param { num_positions: 50 filler { type: "constant" } } }
layer { name: "mean" type: "PoolTokens" bottom: "placed" bottom: "mask" top: "mean" }
"""


def first_layer(image):
    weights, padded = make_weights(), np.pad(prepared([image])[0], [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    maps = np.einsum("chwij,ocij->ohw", windows, weights["conv1.weight"])
    return np.maximum(maps + weights["conv1.bias"][:, None, None], 0)


class ImageTest(PredictorTest):
    def setUp(self):
        super().setUp()
        self.write("net.prototxt", input_layer([1, 3, 8, 8], TRANSFORM) + MAPS + POOL)
        self.images = [pixels(i, *size) for i, size in enumerate(SIZES)]
        for i, image in enumerate(self.images):
            self.write(f"images/{i}.png", image)

    def test_each_image_goes_through_whole(self):
        wanted = [first_layer(image).mean((1, 2), keepdims=True) for image in self.images]
        self.predict("--crop_size=0", "--part_size=4", ranks=2)
        expect_close(self.array("pool"), wanted)
        (self.folder / "images/0.png").unlink()  # The first image now has another size.
        self.assertIn("0 computed, and 6 kept", self.predict("--crop_size=0", "--part_size=4"))

    def test_an_image_whose_row_would_differ_is_a_failure(self):
        self.predict("--crop_size=0", "--blobs=conv1")
        expect_close(self.array("conv1"), [first_layer(self.images[i]) for i in (0, 2, 6)])
        self.assertIn("would be 4x5x13 and not 4x8x8", self.column("error", "failures.jsonl")[0])

    def test_weights_that_depend_on_the_size_take_no_other(self):
        flat = 'layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc" '
        flat += "inner_product_param { num_output: 2 bias_term: false } }"
        self.write("net.prototxt", input_layer([1, 3, 8, 8], TRANSFORM) + flat)
        save_weights(self.folder / "net.safetensors", {"fc.weight": np.ones((2, 192), "<f4")})
        self.write("images/1.png", pixels(1, 4, 16))
        self.predict("--crop_size=0")
        self.assertEqual(self.column("index"), [0, 2, 6])

    def test_a_first_image_that_is_too_small_is_a_failure(self):
        self.write(
            "net.prototxt", input_layer([1, 3, 8, 8], TRANSFORM) + MAPS.replace("pad: 1", "") + POOL
        )
        self.write("images/0.png", pixels(0, 2, 2))
        self.predict("--crop_size=0")
        self.assertEqual(self.column("index", "failures.jsonl"), [0, 5])


class TextTest(PredictorTest):
    def test_a_net_that_does_not_mask_the_padding_is_refused(self):
        table = np.arange(27, dtype="<f4").reshape(9, 3)
        save_weights(self.folder / "net.safetensors", {"words.weight": table})
        self.write("texts.jsonl", '{"input_ids": [1, 2]}')
        for net, message in [
            (MEAN_OF_TOKENS.replace("threshold: -1", "threshold: -2"), "changes with a text's pad"),
            (MEAN_OF_TOKENS.replace('"ReLU"', '"Power"'), "label -1.* the net must mask"),
        ]:
            self.write("net.prototxt", input_layer([1, 50]) + net)
            self.expect_refusal(message, "--input=texts.jsonl")

    def test_texts_are_padded_and_keep_their_order(self):
        random = np.random.default_rng(1)
        table = random.normal(size=(9, 3)).astype("<f4")
        save_weights(self.folder / "net.safetensors", {"words.weight": table})
        self.write("net.prototxt", input_layer([1, 50]) + MEAN_OF_TOKENS)
        texts = [random.integers(9, size=length).tolist() for length in random.integers(1, 51, 70)]
        lines = [json.dumps({"input_ids": ids, "n": n}) for n, ids in enumerate(texts)]
        bad = ['{"input_ids": []}', '{"input_ids": [-1]}', "{", json.dumps({"input_ids": [0] * 51})]
        self.write("texts.jsonl", "\r\n".join([*bad[:2], "", *lines, *bad[2:]]))
        for flags in ((), ("--batch_size=3",)):
            output = f"out{len(flags)}"
            self.predict("--input=texts.jsonl", *flags, output=output)
            expect_close(self.array("mean", output), [table[ids].mean(0) for ids in texts])
            self.assertEqual(self.column("n", output=output), list(range(70)))
        errors = self.column("error", "failures.jsonl", "out0")
        for error, text in zip(
            errors, ["at least one", "at least one", "no JSON", "51 tokens"], strict=True
        ):
            self.assertIn(text, error)
