"""Images stay with targets that come from another data layer."""

import re
from pathlib import Path

import lockstep
import numpy as np
from data_files import DataCase, hdf5_list, image_list, mask_list, save_image, scores, source
from support import PROGRAMS, dense, layer, python, run, training_log

COUNT = 12
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 10, 10))
# The first pixel of an image is its number.
PIXELS[:, 0, 0] = range(COUNT)
GAP = layer("loss", "EuclideanLoss", "x y")
SKIPS = "skip_unreadable: true"
MIXES = ("mixup_alpha: 1", "cutmix_alpha: 1")


def images(param="", transform="", tops="x", **options):
    return source("ImageData", "images", tops, param, transform, **options)


def targets(param="", transform="", tops="y", **options):
    return source("ImageData", "targets", tops, param, transform, **options)


def numbers(batches):
    return batches[:, 0, 0, 0].astype(int).tolist()


class PairedCase(DataCase):
    def setUp(self):
        super().setUp()
        image_list("images", PIXELS)
        image_list("targets", PIXELS)

    def read(self, text, names="x y", passes=6, phase=lockstep.TRAIN):
        lockstep.set_random_seed(1)
        net = self.net(text, phase)
        taken = [
            {name: values.copy() for name, values in net.forward(names.split()).items()}
            for _ in range(passes)
        ]
        return [np.concatenate([batch[name] for batch in taken]) for name in names.split()]

    def assert_together(self, text, **options):
        x, y = self.read(text, **options)
        np.testing.assert_array_equal(x, y)
        return x


class OrderTest(PairedCase):
    def test_a_loss_that_is_written_out_pairs_but_a_critics_scores_do_not(self):
        def l1_loss(bottoms):
            gap = layer("gap", "Eltwise", bottoms, rest="eltwise_param { coeff: [1, -1] }")
            settings = "loss_weight: 1 reduction_param { operation: ASUM }"
            return gap + layer("loss", "Reduction", "gap", rest=settings)

        sources = images("shuffle: true", "mirror: true") + targets("", "mirror: true")
        self.assert_together(sources + l1_loss("x y"))
        x, y = self.read(sources + dense("a", "x", 1) + dense("b", "y", 1) + l1_loss("a b"))
        self.assertFalse(np.array_equal(x, y))

    def test_masks_give_their_palettes_indices_and_their_16_bits(self):
        from PIL import Image

        mask = (PIXELS[0] % 3).astype(np.uint8)
        paletted = Image.fromarray(mask)
        paletted.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
        for image in (paletted, Image.fromarray(mask.astype(np.uint16))):
            for i in range(COUNT):
                image.save(f"targets/{i}.png")
            text = images() + targets() + scores(3) + layer("loss", "SoftmaxWithLoss", "scores y")
            np.testing.assert_array_equal(self.read(text, "y", 1)[0][0, 0], mask)

    def test_one_layers_shuffle_or_rand_skip_moves_both(self):
        for param in "shuffle: true", "rand_skip: 11":
            for text in images(param) + targets(), images() + targets(param):
                with self.subTest(text):
                    seen = numbers(self.assert_together(text + GAP))
                    self.assertEqual(sorted(seen[:COUNT]), list(range(COUNT)))
                    self.assertNotEqual(seen[:COUNT], list(range(COUNT)))

    def test_databases_and_hdf5_files_follow_too(self):
        run(PROGRAMS / "convert_imageset", "--gray", "./", "targets.txt", "records.db")
        hdf5_list("rows", y=PIXELS[:, None])
        for target in source("Data", "records", "y"), source("HDF5Data", "rows", "y"):
            self.assert_together(target + images("shuffle: true") + GAP)

    def test_windows_count_in_the_order_of_their_file(self):
        entry = "# {0}\nimages/{0}.png\n1\n10\n10\n1\n1 {1} 0 0 9 9\n"
        self.write("windows.txt", "".join(entry.format(i, i % 2) for i in range(COUNT)))
        hdf5_list("rows", y=PIXELS[:, None].repeat(3, 1))
        windows = source("WindowData", "windows", "x label", transform="crop_size: 10")
        seen = numbers(self.assert_together(source("HDF5Data", "rows", "y") + windows + GAP))
        self.assertEqual(sum(number % 2 for number in seen), len(seen) // 4)

    def test_metrics_and_losses_of_any_kind_pair_through_other_layers(self):
        labels = targets(tops="unused y") + dense("out", "x", COUNT)
        gathered = layer("gather", "Gather", "out y", "outs ys")
        for head in (
            layer("accuracy", "Accuracy", "out y"),
            gathered + layer("loss", "SoftmaxWithLoss", "outs ys"),
        ):
            x, y = self.read(images("shuffle: true") + labels + head)
            self.assertEqual(numbers(x), y.tolist())
        for head in (
            layer("cut", "Crop", "x y") + layer("loss", "EuclideanLoss", "cut y"),
            python("loss", "EuclideanLoss", "x y", rest="loss_weight: 1"),
        ):
            self.assert_together(images("shuffle: true") + targets() + head)

    def test_two_targets_go_with_one_image(self):
        hdf5_list("rows", z=PIXELS[:, None])
        second = source("HDF5Data", "rows", "z", "shuffle: true")
        second += layer("other", "EuclideanLoss", "x z")
        x, y, z = self.read(images() + targets() + GAP + second, "x y z")
        self.assertTrue(numbers(x) == numbers(y) == numbers(z) != 2 * list(range(COUNT)))

    def test_unequal_numbers_are_refused_as_the_net_is_made(self):
        image_list("targets", PIXELS[1:])
        for phase in lockstep.TRAIN, lockstep.TEST:
            with self.refuses('"targets".* has 11 samples, but .*"images".* has 12'):
                self.net(images() + targets() + GAP, phase)

    def test_other_sources_stay_as_they_are_alone(self):
        image_list("targets", PIXELS[1:])
        first, second = images("shuffle: true", "crop_size: 6"), targets("", "crop_size: 6")
        alone = [*self.read(first, "x"), *self.read(second, "y")]
        mean = "reduction_param { operation: MEAN }"
        for head in (
            layer("a", "EuclideanLoss", "x x") + layer("b", "EuclideanLoss", "y y"),
            layer("both", "Eltwise", "x y") + layer("loss", "EuclideanLoss", "both y"),
            layer("both", "Concat", "x y") + layer("loss", "EuclideanLoss", "both both"),
            layer("real", "Reduction", "x", rest=mean)
            + layer("fake", "Reduction", "y", rest=mean)
            + layer("critic", "Eltwise", "real fake", rest="loss_weight: 1"),
        ):
            np.testing.assert_array_equal(self.read(first + second + head), alone)

    def test_layers_of_two_batch_sizes_are_not_paired(self):
        image_list("targets", PIXELS[1:])
        tiled = layer("tiled", "Tile", "y", rest="tile_param { axis: 0 tiles: 2 }")
        text = images("shuffle: true") + targets(batch=2) + tiled
        (y,) = self.read(text + layer("loss", "EuclideanLoss", "x tiled"), "y", 3)
        self.assertEqual(numbers(y), [1, 2, 3, 4, 5, 6])


class CropTest(PairedCase):
    def test_equal_settings_give_the_crop_and_mirror_that_the_image_has_alone(self):
        for transform in "pad: 1", "random_resized_crop {}", "multi_scale: true fix_crop: true":
            transform += " crop_size: 6 mirror: true"
            x = self.assert_together(targets("", transform) + images("", transform) + GAP)
            np.testing.assert_array_equal([x], self.read(images("", transform), "x"))

    def test_a_test_mirrors_both(self):
        mask_list("masks", PIXELS)
        masks = source("SegData", "masks", "unused y", transform="mirror: true")
        for target in targets("", "mirror: true"), masks:
            x = self.assert_together(images("", "mirror: true") + target + GAP, phase=lockstep.TEST)
            self.assertNotEqual(numbers(x), 2 * list(range(COUNT)))

    def test_the_image_follows_a_crop_that_balance_has_drawn_again(self):
        masks = np.zeros_like(PIXELS)
        masks[:, :, 6:] = PIXELS[:, :, 6:]
        image_list("images", masks)
        mask_list("masks", masks)
        crop = "crop_size: 4 mirror: true"
        balanced = source("SegData", "masks", "unused y", "balance: true", crop)
        x = self.assert_together(images("", crop) + balanced + GAP)
        self.assertTrue(x.any(axis=(1, 2, 3)).all())

    def test_clips_have_the_same_frames(self):
        for frame, pixels in enumerate(PIXELS, 1):
            save_image(f"clip/{frame}.png", pixels)
        param = 'modality: RGB name_pattern: "%d.png" num_segments: 2'
        text = ""
        for name in "x", "y":
            self.write(f"{name}.txt", f"clip {COUNT} 0\n")
            text += source("VideoData", name, name, param, "crop_size: 6 mirror: true")
        self.assert_together(text + GAP)

    def test_samples_may_differ_in_size_from_one_to_the_next(self):
        for name in "images", "targets":
            image_list(name, [pixels[: 2 + i % 5] for i, pixels in enumerate(PIXELS)])
        net = self.net(targets(batch=1) + images("shuffle: true", batch=1) + GAP, lockstep.TRAIN)
        for _ in range(6):
            x, y = (net.forward(["x", "y"])["x"], net.blobs["y"].data)
            self.assertEqual(x.shape[2], 2 + numbers(x)[0] % 5)
            np.testing.assert_array_equal(x, y)

    def test_resizing_makes_no_new_class_labels(self):
        image_list("targets", 4 * (PIXELS % 2))
        resize = "new_height: 13 new_width: 13", "crop_size: 7 random_resized_crop {}"
        head = scores(5) + layer("loss", "SoftmaxWithLoss", "scores y")
        (y,) = self.read(images(*resize) + targets(*resize) + head, "y")
        self.assertEqual(set(y.flat), {0, 4})


class ReplacementTest(PairedCase):
    def test_a_bad_sample_of_either_layer_is_replaced_in_both(self):
        self.write("images/3.png", "no image")
        x = self.assert_together(images(rest=SKIPS) + targets() + GAP)
        self.assertNotIn(3, numbers(x))
        self.write("targets/5.png", "no image")
        x = self.assert_together(images(rest=SKIPS) + targets(rest=SKIPS) + GAP)
        self.assertEqual(set(numbers(x)), set(range(COUNT)) - {3, 5})

    def test_a_layer_that_does_not_skip_still_stops_the_run(self):
        self.write("targets/5.png", "no image")
        with self.refuses('"targets": targets.txt:6: .*5.png'):
            self.read(images(rest=SKIPS) + targets() + GAP)


class MixTest(PairedCase):
    def losses(self, text, phase=lockstep.TRAIN):
        lockstep.set_random_seed(1)
        net = self.net(text, phase)
        return [net.forward()["loss"].item() for _ in range(4)]

    def test_labels_from_any_second_layer_give_the_losses_of_a_single_one(self):
        hdf5_list("rows", y=np.arange(COUNT))
        image_list("dots", np.arange(COUNT).reshape(-1, 1, 1))
        head = dense("out", "x", COUNT) + layer("loss", "SoftmaxWithLoss", "out y")
        for mix in MIXES:
            mix += " scale: 0.01 crop_size: 8 random_resized_crop {}"
            wanted = self.losses(images("shuffle: true", mix, "x y") + head)
            for labels in (
                targets(tops="unused y"),
                source("HDF5Data", "rows", "y"),
                source("ImageData", "dots", "y"),
            ):
                self.close(self.losses(labels + images("shuffle: true", mix) + head), wanted)

    def test_dense_targets_are_blended_as_their_images_are(self):
        hdf5_list("rows", y=PIXELS[:, None])
        for mix in MIXES:
            (alone,) = self.read(images("", mix), "x")
            self.assertFalse(np.array_equal(alone[:COUNT, 0], PIXELS))
            for text in images("", mix) + targets("", mix), images("", mix) + targets():
                np.testing.assert_array_equal(self.assert_together(text + GAP), alone)
            self.assertFalse(
                np.array_equal(
                    self.assert_together(images() + targets("", mix) + GAP)[:COUNT, 0], PIXELS
                )
            )
            x, y = self.read(images("", mix) + source("HDF5Data", "rows", "y") + GAP)
            np.testing.assert_allclose(y, x, atol=1e-3)

    def test_the_images_own_draws_do_not_shift_the_targets_mix(self):
        erased = "random_erasing { probability: 0 } cutmix_alpha: 1"
        self.assert_together(images("", erased) + targets("", "cutmix_alpha: 1") + GAP)

    def test_a_vector_is_weighted_by_the_area_of_the_box(self):
        image_list("images", np.arange(COUNT).repeat(100).reshape(PIXELS.shape))
        hdf5_list("rows", y=np.arange(COUNT).reshape(-1, 1))
        image_list("dots", np.arange(COUNT).reshape(-1, 1, 1))
        head = dense("out", "x", 1) + layer("loss", "EuclideanLoss", "out y")
        for target in source("HDF5Data", "rows", "y"), source("ImageData", "dots", "y"):
            x, y = self.read(images("", "cutmix_alpha: 1") + target + head)
            self.close(y.ravel(), x.mean(axis=(1, 2, 3)))

    def test_each_pixel_of_a_mask_weights_its_two_labels(self):
        for name in "images", "targets":
            image_list(name, PIXELS % 2)
        mask_list("masks", PIXELS % 2)
        head = scores(2) + layer("loss", "SoftmaxWithLoss", "scores y")
        for mix in MIXES:
            for target in targets(), source("SegData", "masks", "unused y"):
                net = self.net(images("", mix) + target + head, lockstep.TRAIN)
                net.params["scores"][0].data.flat = [-1, 2]
                blobs = net.forward(["x", "scores"])
                # The mixed image is the weight of the label 1.
                share, odds = blobs["x"][:, 0], np.diff(blobs["scores"], axis=1)[:, 0]
                self.close(blobs["loss"], np.mean(np.log1p(np.exp(odds)) - share * odds))

    def test_one_hot_rows_are_blended_before_argmax_takes_their_label(self):
        hdf5_list("rows", y=np.eye(COUNT))
        head = dense("out", "x", COUNT)
        head += layer("label", "ArgMax", "y") + layer("loss", "SoftmaxWithLoss", "out label")
        text = images("", MIXES[0]) + source("HDF5Data", "rows", "y") + head
        blobs = self.net(text, lockstep.TRAIN).forward(["y", "label"])
        self.close(blobs["y"].sum(axis=1), np.ones(len(blobs["y"])))
        self.assertLess(blobs["y"].max(axis=1).min(), 1)
        self.close(blobs["label"].ravel(), blobs["y"].argmax(axis=1))

    def test_labels_that_cannot_be_mixed_are_refused(self):
        hdf5_list("rows", y=np.arange(COUNT))
        head = dense("out", "x", COUNT) + layer("loss", "HingeLoss", "out y")
        with self.refuses("labels of mixed images"):
            self.net(images("", MIXES[0]) + source("HDF5Data", "rows", "y") + head, lockstep.TRAIN)


class RunTest(PairedCase):
    def test_ranks_tests_and_resumes_keep_the_pairs(self):
        Path("images/3.png").write_text("no image")
        crop = "crop_size: 6 mirror: true scale: 0.01"
        text = images("rand_skip: 9", f"{crop} {' '.join(MIXES)}", rest=SKIPS, batch=5)
        text += targets("shuffle: true", crop, batch=5)
        text += layer("gap", "EuclideanLoss", "x y") + scores(1)
        text += layer("loss", "EuclideanLoss", "scores y", rest="loss_weight: 0.01")
        fields = "global_batch_size: 5 display: 1 test_interval: 5 snapshot: 5"

        def train(prefix, *flags, ranks=1):
            solver = self.solver_file(text, f'{fields} snapshot_prefix: "{prefix}"')
            log = training_log(solver, *flags, ranks=ranks)
            for net in "Train", "Test":
                self.assertEqual(set(re.findall(rf"{net} net output #0: gap = (\S+)", log)), {"0"})
            return [float(loss) for loss in re.findall(r"iters\), loss = (\S+)", log)]

        wanted = train("one")
        resumed = train("three", "--snapshot", "one_iter_5.solverstate", ranks=3)
        np.testing.assert_allclose(resumed, wanted[5:], rtol=1e-4)
