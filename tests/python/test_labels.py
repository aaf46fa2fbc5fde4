"""Labels and ids reach a net as they were stored, or are refused."""

import tarfile
from pathlib import Path

import lockstep
import numpy as np
from data_files import DataCase, hdf5_list, image_list, mask_list, save_image, scores, source
from lockstep._arrays import session_input
from support import PROGRAMS, Case, dense, inputs, layer, run

ODD = 2**24 + 1  # The least integer that no float equals.
IGNORES = "loss_param { ignore_label: 255 }"
LOSS = layer("loss", "SoftmaxWithLoss", "scores y", rest=IGNORES)
MEAN_IOU = layer("iou", "MeanIoU", "scores y", rest="accuracy_param { ignore_label: 255 }")
SEGMENTS = source("SegData", "masks", "x y", batch=1)
EMBED = layer("rows", "Embed", "x", rest="embed_param { input_dim: 4 num_output: 1 }")


def halves(*pairs):
    """For each pair of labels, a mask with one in each half."""
    return [np.tile(np.repeat(pair, 4), (8, 1)) for pair in pairs]


class OneClassTest(DataCase):
    def test_masks_of_0_and_255_are_refused_by_each_loss_and_metric(self):
        mask_list("masks", halves((0, 255), (255, 0), (0, 0)))
        sigmoid = layer("loss", "SigmoidCrossEntropyLoss", "scores y", rest=IGNORES)
        flat = layer("flat", "Flatten", "y") + LOSS.replace('"y"', '"flat"')
        for head in scores(2) + LOSS, scores(2) + MEAN_IOU, scores(1) + sigmoid, scores(2) + flat:
            with self.refuses('ignore_label 255 leaves only one class, 0, .*"masks"'):
                self.solver(SEGMENTS + head)

    def test_a_set_of_ignored_labels_is_refused(self):
        mask_list("masks", halves((255, 255)))
        with self.refuses("leaves no class"):
            self.net(SEGMENTS + scores(2) + MEAN_IOU)

    def test_labels_of_any_source_are_judged(self):
        masks = halves((1, 255), (255, 1))
        image_list("images", masks, [1, 255])
        image_list("masks", masks)
        hdf5_list("rows", y=[255, 1])
        run(PROGRAMS / "convert_imageset", "./", "images.txt", "records.db")
        images, head = source("ImageData", "images", "x"), dense("scores", "x", 2) + LOSS
        for text in (
            source("ImageData", "images", "x y") + head,
            source("Data", "records", "x y") + head,
            images + source("HDF5Data", "rows", "y") + head,
            images + source("ImageData", "masks", "y") + scores(2) + LOSS,
        ):
            with self.refuses("leaves only one class, 1,"):
                self.net(text)

    def test_one_pixel_of_a_second_class_in_the_whole_set_is_enough(self):
        masks = halves(*40 * [(0, 255)])
        masks[29][0, 0] = 1
        mask_list("masks", masks)
        cropped = source("SegData", "masks", "x y", transform="crop_size: 2 scale: 0.001")
        self.solver(cropped + scores(2) + LOSS).step(10)

    def test_one_class_is_no_error_if_no_label_is_ignored(self):
        mask_list("masks", halves((0, 0)))
        padded = source("SegData", "masks", "x y", transform="crop_size: 9")
        self.net(padded + scores(2) + LOSS).forward()

    def test_masks_that_are_scaled_to_0_and_1_are_sound(self):
        for name in "images", "masks":
            image_list(name, halves((0, 255)))
        text = source("ImageData", "images", "x")
        text += source("ImageData", "masks", "y", transform="scale: 0.00392157")
        net = self.net(text + scores(2) + MEAN_IOU + layer("hits", "Accuracy", "scores y"))
        net.params["scores"][0].data.flat = [0, 1]
        net.params["scores"][1].data.flat = [1, 0]
        self.assertEqual(net.forward()["hits"], 1)

    def test_ranks_share_the_reading_and_come_to_one_verdict(self):
        masks = halves(*9 * [(0, 255)])
        masks[4][0, 0] = 1
        mask_list("masks", masks)
        self.net(SEGMENTS + scores(2) + MEAN_IOU).save("weights.caffemodel")
        test = (
            PROGRAMS / "trainer",
            "test",
            "--model",
            "net.prototxt",
            "--weights",
            "weights.caffemodel",
        )
        run(*test, "--iterations", 0, ranks=2)
        save_image("masks/4.png", masks[0])
        done = run(*test, "--iterations", 0, ranks=2, check=False)
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("leaves only one class", done.stderr)
        run(
            PROGRAMS / "extract_features",
            "weights.caffemodel",
            "net.prototxt",
            "scores",
            "out",
            1,
            "lmdb",
        )

    def test_lossy_label_images_are_refused_whatever_their_name(self):
        masks = halves((0, 1))
        image_list("images", masks)
        paired = source("ImageData", "images", "x") + source("ImageData", "masks", "y")
        for kind in "JPEG", "WEBP":
            mask_list("masks", masks, kind=kind)
            with self.refuses("masks.txt:1: .*JPEG or a lossy WebP"):
                self.net(SEGMENTS + scores(2) + LOSS)
            image_list("masks", masks, kind=kind)
            with self.refuses("masks.txt:1: .*JPEG or a lossy WebP"):
                self.net(paired + scores(2) + LOSS)
            self.net(paired + scores(1) + layer("loss", "EuclideanLoss", "scores y")).forward()
        mask_list("masks", masks, kind="WEBP", lossless=True)
        self.net(SEGMENTS + scores(2) + LOSS).forward()


class StoredIntegersTest(DataCase):
    def test_lists_are_refused_before_the_first_pass(self):
        image_list("images", halves((0, 1), (0, 1)), [2**24 + 2, ODD])
        self.write("clips.txt", f"images 1 0\nimages 1 {-ODD}\n")
        self.write("windows.txt", f"# 0\nimages/0.png\n1 8 8 2\n0 0 0 0 7 7\n{ODD} 1 0 0 7 7\n")
        for kind, name, line in (
            ("Image", "images", 2),
            ("Video", "clips", 2),
            ("Window", "windows", 5),
        ):
            with self.refuses(f"{name}.txt:{line}: it holds -?{ODD}"):
                self.net(source(f"{kind}Data", name, "x y", transform="crop_size: 4"))
        self.net(source("ImageData", "images", "x")).forward()

    def test_records_and_shards_are_refused_if_their_labels_are_read(self):
        image_list("images", halves((0, 1)), [ODD])
        run(PROGRAMS / "convert_imageset", "./", "images.txt", "records.db")
        Path("images/0.cls").write_text(str(ODD))
        with tarfile.open("shard.tar", "w") as shard:
            shard.add("images")
        shards = source("ImageData", "shard", "x y").replace(".txt", ".tar")
        for text in source("Data", "records", "x y"), shards:
            with self.refuses(f"it holds {ODD}"):
                self.net(text).forward()
        self.net(source("Data", "records", "x")).forward()

    def test_hdf5_datasets_of_integers(self):
        rows = source("HDF5Data", "rows", "x", batch=2)
        for kind, odd in ("<i4", -ODD), (">i8", ODD), ("<u4", ODD), ("<u8", 2**64 - 1):
            hdf5_list("rows", x=np.array([[1, 2**30], [3, 2**24]], kind))
            self.assertEqual(self.net(rows).forward()["x"].tolist(), [[1, 2**30], [3, 2**24]])
            hdf5_list("rows", x=np.array([[1, 2], [3, odd]], kind))
            with self.refuses(f'row 1: "x": it holds {odd}'):
                self.net(rows).forward()

    def test_the_audit_finds_a_fraction(self):
        hdf5_list("rows", x=[0, 2.7, 1])
        self.write("net.prototxt", source("HDF5Data", "rows", "x") + EMBED)
        done = run(PROGRAMS / "trainer", "check", "--model", "net.prototxt", "--data", check=False)
        self.assertRegex(done.stdout, "row 1: .* 2.7, which is not a whole number")

    def test_a_mean_for_each_colour_of_a_clip_must_follow_its_channels(self):
        image_list("clip", halves(*3 * [(9, 9)]))
        self.write("clips.txt", "clip 2 0\n")
        param = 'modality: RGB name_pattern: "%d.png" new_length: 2 length_first: true'
        with self.refuses("Give each 2 times in a row"):
            self.net(source("VideoData", "clips", "x", param, "mean_value: [1, 2, 3]"))
        net = self.net(source("VideoData", "clips", "x", param, "mean_value: [1, 1, 2, 2, 3, 3]"))
        self.assertEqual(net.forward()["x"][0, :, 0, 0].tolist(), [8, 8, 7, 7, 6, 6])


class OnGpu(np.ndarray):
    """Stands for another library's array on a GPU."""

    def __dlpack_device__(self):
        return 2, 0


class OnlyDlpackIds:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class GivenIntegersTest(Case):
    def test_each_way_in_from_python_refuses_an_integer_that_no_float_equals(self):
        text = inputs(x=(2,)) + layer("y", "Power", "x")
        net = self.net(text)
        session = lockstep.Session(lockstep.Model(self.folder / "net.prototxt", None))
        size = "batch_size: 2 channels: 1 height: 1 width: 1"
        memory = self.net(layer("data", "MemoryData", "", "x y", f"memory_data_param {{ {size} }}"))

        def feed(ids):
            solver = self.solver(text)
            solver.net.feed([{"x": ids}])
            solver.step(1)

        for give in (
            lambda ids: net.forward(x=ids),
            lambda ids: net.forward_all(x=ids.tolist()),
            lambda ids: setattr(net.blobs["x"], "data", ids),
            feed,
            lambda ids: session.run({"x": OnlyDlpackIds(ids)}),
            lambda ids: session_input(ids.view(OnGpu), "x"),
            lambda ids: memory.set_input_arrays(np.zeros((2, 1, 1, 1)), ids),
            lambda ids: lockstep.io.array_to_datum(ids.reshape(2, 1, 1)),
            lockstep.io.array_to_blobproto,
        ):
            give(np.array([2**24, -(2**63)]))
            for odd in np.int32(-ODD), np.int64(2**63 - 1), np.uint64(2**64 - 1):
                with self.refuses(f"holds {odd}"):
                    give(np.array([odd, odd]))

    def test_a_datums_label_is_not_cut(self):
        with self.refuses("whole number, not 2.7"):
            lockstep.io.array_to_datum(np.zeros((1, 1, 1)), 2.7)

    def test_each_layer_that_takes_ids_refuses_a_fraction(self):
        kinds = "SoftmaxWithLoss MultinomialLogisticLoss HingeLoss Accuracy MeanIoU BatchReindex"
        heads = [layer("out", kind, "scores x") for kind in kinds.split()]
        heads += [EMBED, layer("out", "ContrastiveLoss", "scores scores x")]
        for head in heads:
            net = self.net(inputs(x=(4,), scores=(4, 4)) + head)
            net.forward(x=[0, 1, 2, 3])
            for fraction in "2.7", "0.5", "2.0001":
                with self.refuses(f"{fraction}, which is not a whole number"):
                    net.forward(x=[0, float(fraction), 2, 3])

    def test_a_session_refuses_a_fraction_and_goes_on(self):
        net = self.net(inputs(x=(1,)) + EMBED)
        net.params["rows"][0].data.flat = [5, 6, 7, 8]
        net.save(self.folder / "rows.caffemodel")
        model = lockstep.Model(self.folder / "net.prototxt", self.folder / "rows.caffemodel")
        session = lockstep.Session(model)
        for fraction in "2.7", "-0.5":
            with self.refuses(f"id of {fraction}"):
                session.run({"x": [float(fraction)]})
        self.assertEqual(session.run({"x": [2]})["rows"].item(), 7)

    def test_only_random_dummy_ids_are_cut(self):
        def dummy(filler):
            settings = f"dummy_data_param {{ shape {{ dim: 20 }} data_filler {{ {filler} }} }}"
            return self.net(layer("x", "DummyData", rest=settings) + EMBED)

        net = dummy('type: "uniform" max: 4')
        net.params["rows"][0].data.flat = range(4)
        blobs = net.forward(["x"])
        np.testing.assert_array_equal(blobs["rows"].ravel(), np.floor(blobs["x"]))
        with self.refuses("id of 2.7"):
            dummy("value: 2.7").forward()
