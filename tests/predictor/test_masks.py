"""--masks writes each image's classes at its own size, whole or by sliding windows."""

import numpy as np
from PIL import Image
from project import TRANSFORM, PredictorTest, expect_close, input_layer, pixels, prepared
from test_mixed_shapes import MAPS, first_layer

# Each pixel's class is its strongest colour, whatever lies around it.
POINTWISE = 'layer { name: "scores" type: "Power" bottom: "data" top: "scores" }'
COARSE = """layer { name: "scores" type: "Pooling" bottom: "data" top: "scores"
  pooling_param { pool: AVE kernel_size: 2 stride: 2 } }"""
# It takes only even sides.
SKIPPING = (
    COARSE.replace("scores", "half")
    + """layer { name: "up" type: "Upsample" bottom: "half" top: "up" upsample_param { scale: 2 } }
layer { name: "scores" type: "Eltwise" bottom: "data" bottom: "up" top: "scores"
  eltwise_param { coeff: [1, 0] } }"""
)


def distinct(seed, height, width):
    """No two colours of a pixel tie, once the means are subtracted."""
    return pixels(seed, height, width) // 4 * 4 + np.uint8([1, 0, 3])


def enlarged(maps, height, width):
    planes = (Image.fromarray(np.float32(plane)) for plane in maps)
    return np.array([plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes])


class MaskTest(PredictorTest):
    def use(self, layers, side=16):
        self.write("net.prototxt", input_layer([1, 3, side, side], TRANSFORM) + layers)

    def mask(self, name, output="out"):
        with Image.open(self.folder / output / "masks" / name) as image:
            return np.array(image)

    def segment(self, *flags, **options):
        return self.predict("--masks", "--weights=", *flags, **options)

    def test_an_image_that_fits_goes_through_whole(self):
        self.use(MAPS)
        self.write("images/a/1.bmp", image := pixels(1, 11, 16))
        self.predict("--masks")
        wanted = first_layer(image).argmax(0)
        np.testing.assert_array_equal(self.mask("a/1.png"), wanted)
        expect_close(
            self.array("class_shares"), [np.bincount(wanted.ravel(), minlength=4) / wanted.size]
        )
        self.assertEqual(self.column("mask_path"), ["masks/a/1.png"])

    def test_windows_cover_any_size(self):
        sizes = [(1, 1), (16, 17), (45, 7), (33, 70), (15, 15)]
        images = [distinct(i, *size) for i, size in enumerate(sizes)]
        for i, image in enumerate(images):
            self.write(f"images/{i}.png", image)
        for name, layers in (("pointwise", POINTWISE), ("skipping", SKIPPING)):
            self.use(layers)
            self.segment("--part_size=2", output=name, ranks=2)
            for i, image in enumerate(images):
                np.testing.assert_array_equal(
                    self.mask(f"{i}.png", name), prepared([image])[0].argmax(0)
                )

    def test_overlapping_windows_add_their_scores(self):
        self.use(MAPS)
        self.write("images/0.png", image := pixels(1, 6, 13))
        self.predict("--masks", "--window=9")
        total = np.zeros((4, 6, 13))
        for left in (0, 4):
            total[..., left : left + 9] += first_layer(image[:, left : left + 9])
        np.testing.assert_array_equal(self.mask("0.png"), total.argmax(0))

    def test_coarse_scores_and_resized_images_give_masks_of_the_stored_size(self):
        self.write("images/0.png", image := pixels(1, 12, 16))
        self.use(COARSE)
        self.segment()
        coarse = prepared([image])[0].reshape(3, 6, 2, 8, 2).mean((2, 4))
        self.assertGreater(np.mean(self.mask("0.png") == enlarged(coarse, 12, 16).argmax(0)), 0.98)

        self.use(POINTWISE, side=4)
        self.segment("--resize=6", output="small")
        small = prepared([Image.fromarray(image).resize((8, 6), Image.Resampling.BILINEAR)])[0]
        self.assertGreater(
            np.mean(self.mask("0.png", "small") == enlarged(small, 12, 16).argmax(0)), 0.9
        )

    def test_a_rerun_leaves_the_masks_of_a_fresh_run(self):
        self.use(POINTWISE)
        for i, name in enumerate(["a.png", "a.bmp", *(f"{k}.png" for k in range(8))]):
            self.write(f"images/{name}", distinct(i, 5, 6 + i))
        self.segment("--part_size=4")
        self.assertEqual(self.column("mask_path")[-2:], ["masks/a.png", "masks/a_9.png"])
        (self.folder / "images/7.png").rename(self.folder / "images/8.png")
        (self.folder / "images/6.png").unlink()
        self.assertIn("0 computed", self.segment("--part_size=4"))
        (self.folder / "out/masks/0.png").unlink()
        self.assertIn("4 computed", self.segment("--part_size=4"))
        (self.folder / "out/masks/8.png").write_bytes(b"")
        self.assertIn("4 computed", self.segment("--part_size=4"))
        self.segment("--part_size=4", output="fresh")
        self.assertEqual(self.contents(), self.contents("fresh"))

    def test_a_listed_path_stays_within_the_folder(self):
        self.use(POINTWISE)
        self.write("lists/list.txt", f"../images/0.png\n{self.write('images/0.png', pixels(1))}")
        self.segment("--input=lists/list.txt", "--root_folder=lists/")
        wanted = ["masks/__/images/0.png", f"masks{self.folder}/images/0.png"]
        self.assertEqual(self.column("mask_path"), wanted)

    def test_one_score_is_a_probability(self):
        self.write("images/0.png", image := pixels(1))
        sigmoid = 'layer { name: "p" type: "Sigmoid" bottom: "scores" top: "p" }'
        gray = input_layer([1, 1, 8, 8], "transform_param { mean_value: 127.5 }")
        self.write("net.prototxt", gray + POINTWISE + sigmoid)
        self.write("images/0.png", image[..., 0])
        self.segment()
        np.testing.assert_array_equal(self.mask("0.png"), image[..., 0] > 127)
        flags = ["--masks", "--weights=", "--blobs=scores"]
        self.write("images/0.png", np.full((8, 8), 128, np.uint8))
        self.write("images/1.png", image[..., 0])
        self.expect_refusal("needs a probability", *flags, output="logits")
        self.segment(output="logits")  # The failed job has left no mask in the way.

    def test_what_gives_no_masks_is_refused(self):
        self.write_images(1)
        self.expect_refusal('needs classes x height x width.*"prob" is 7', "--masks")
        self.expect_refusal("Leave out --crops", "--masks", "--crops=5")
        self.expect_refusal("would count as inputs", "--masks", output="images/out")
        self.expect_refusal("--window needs --masks", "--window=5")
