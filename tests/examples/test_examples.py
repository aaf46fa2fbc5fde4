"""Each example's scripts and files work at small size, on stand-ins in the real formats."""

import io
import math
import re
import shutil
import sys
import tarfile
import unittest

from workspace import BIN, SOURCE, WorkspaceTest

try:
    import cv2
    import numpy as np
    from PIL import Image
    from safetensors.numpy import load_file, save_file
except ImportError:
    cv2 = None

TRAINER = BIN / "trainer"
COLORS = [(220, 40, 40), (40, 220, 40), (40, 40, 220)]
NO_SNAPSHOT = "snapshot_after_train: false"


def outputs(log, name, net="Test"):
    return [float(x) for x in re.findall(rf"{net} net output #\d+: {name} = (\S+)", log)]


def tinted(color, height, width, seed):
    noise = np.random.default_rng(seed).integers(-30, 30, (height, width, 3))
    return (noise + color).astype(np.uint8)


def write_class_folders(root, images_each):
    for label, color in enumerate(COLORS):
        folder = root / f"class {label} é"
        folder.mkdir(parents=True)
        for i in range(images_each):
            Image.fromarray(tinted(color, 40 + i, 56 - i, i)).save(folder / f"photo {i}.JPEG")


class ExampleTest(WorkspaceTest):
    """Works in a copy of the top folder."""

    def setUp(self):
        if cv2 is None:
            self.skipTest("SKIPPED: this Python lacks cv2, numpy, PIL or safetensors")
        super().setUp()
        made = shutil.ignore_patterns("data", "snapshots", "__pycache__")
        self.home = self.folder / "examples" / self.example
        shutil.copytree(SOURCE / "examples" / self.example, self.home, ignore=made)
        self.data = self.home / "data"

    def script(self, name, *arguments, status=0):
        return self.command(sys.executable, self.home / name, *arguments, status=status)

    def refused(self, message, name, *arguments):
        self.assertRegex(self.script(name, *arguments, status=1), message)

    def write_net(self, *arguments, name="net"):
        (self.data / f"{name}.prototxt").write_text(self.script("net.py", *arguments))

    def check(self, solver="solver"):
        return self.command(TRAINER, "check", "--solver", self.home / f"{solver}.prototxt")

    def train(self, settings, layers="", *flags, ranks=2, solver="solver"):
        flags += ("--solver", self.home / f"{solver}.prototxt", "--set", settings)
        flags += ("--set_layer", layers) if layers else ()
        return self.command(TRAINER, "--cpu", *flags, ranks=ranks)

    def write_resnet50(self):
        """Makes a folder with the names and shapes of timm's ResNet-50."""
        random = np.random.default_rng(1)
        tensors = {}

        def add(convolution, norm, outputs, inputs, side, slope=1):
            weights = random.standard_normal((outputs, inputs, side, side), np.float32)
            tensors[f"{convolution}.weight"] = weights * math.sqrt(2 / inputs) / side
            fills = {"weight": slope, "bias": 0.1, "running_mean": 0.2, "running_var": 1.5}
            tensors.update({f"{norm}.{k}": np.full(outputs, v, "f") for k, v in fills.items()})

        add("conv1", "bn1", 64, 3, 7)
        inputs = 64
        for stage, (blocks, width) in enumerate([(3, 64), (4, 128), (6, 256), (3, 512)], 1):
            add(*(f"layer{stage}.0.downsample.{i}" for i in (0, 1)), 4 * width, inputs, 1)
            for block in (f"layer{stage}.{i}" for i in range(blocks)):
                add(f"{block}.conv1", f"{block}.bn1", width, inputs, 1)
                add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
                add(f"{block}.conv3", f"{block}.bn3", 4 * width, width, 1, slope=0.1)
                inputs = 4 * width
        tensors.update({"fc.weight": np.ones((1000, 2048), "f"), "fc.bias": np.ones(1000, "f")})

        (self.folder / "resnet50").mkdir()
        (self.folder / "resnet50/config.json").write_text('{"architecture": "resnet50"}')
        save_file(tensors, self.folder / "resnet50/model.safetensors")
        return tensors


class ImageNetTest(ExampleTest):
    example = "imagenet"

    def test_resnet50_trains_from_class_folders(self):
        write_class_folders(self.data / "train", 4)
        write_class_folders(self.data / "val", 3)
        self.write_net()
        counts = f"Parameters: 25557032\nRunning statistics: {2 * 26_560}\n"  # As published.
        self.assertIn(counts, self.check())
        log = self.train(
            "global_batch_size: 12 max_iter: 3 test_interval: 3 display: 1 base_lr: 0.002 "
            + NO_SNAPSHOT,
            "ImageData: transform_param { crop_size: 64 } image_data_param { batch_size: 5 };"
            "test_data: transform_param { resize_shorter: 72 }",
        )
        self.assertIn("0 synchronised, 53 per rank", log)
        self.assertIn("each of its 9 samples once", log)
        losses = outputs(log, "loss", "Train")
        self.assertAlmostEqual(losses[0], math.log(1000), delta=1)
        self.assertLess(losses[-1], losses[0] - 1)
        self.assertGreater(outputs(log, "top5")[0], 0.5)


class Cifar10Test(ExampleTest):
    example = "cifar10"
    FILES = (*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin")

    def write_archive(self, names=FILES):
        """Returns the last file's images."""
        with tarfile.open(self.folder / "cifar.tar.gz", "w:gz") as tar:
            for file, name in enumerate(names):
                images = [tinted(COLORS[i % 3], 32, 32, [file, i]) for i in range(12)]
                planes = (image.transpose(2, 0, 1).tobytes() for image in images)
                data = b"".join(bytes([i % 3]) + pixels for i, pixels in enumerate(planes))
                member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        return images

    def test_resnet20_learns_from_the_converted_archive(self):
        images = self.write_archive()
        self.script("make_shards.py", "cifar.tar.gz")
        with tarfile.open(self.data / "test.tar") as tar:
            self.assertEqual(tar.extractfile("00005.cls").read(), b"2")
            np.testing.assert_array_equal(Image.open(tar.extractfile("00005.png")), images[5])
        self.write_net()
        self.assertIn(f"Parameters: 272474\nRunning statistics: {2 * 784}\n", self.check())
        log = self.train(
            "global_batch_size: 12 max_iter: 30 test_interval: 30 base_lr: 0.02",
            "test_data: image_data_param { batch_size: 6 }",
        )
        self.assertIn("epochs of 60 samples", log)
        self.assertEqual(outputs(log, "accuracy"), [1])

    def test_bad_archives_leave_nothing(self):
        self.write_archive(self.FILES[:-1])
        self.refused("has no test_batch.bin", "make_shards.py", "cifar.tar.gz")
        self.write_archive()
        archive = self.folder / "cifar.tar.gz"
        archive.write_bytes(archive.read_bytes()[:-4])
        self.refused("not a whole", "make_shards.py", archive)
        self.assertFalse(self.data.exists())


class SegmentationTest(ExampleTest):
    example = "segmentation"
    # A crop of 41 gives a map of 6.
    SMALL = "SegData: transform_param { crop_size: 41 };" + ";".join(
        f"grid{cells}: pooling_param {{ kernel_size: {6 // cells} stride: {6 // cells} }}"
        for cells in (1, 2, 3, 6)
    )

    def write_voc(self):
        """Returns the labels of the validation images."""
        root = self.folder / "VOC 2012"
        for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
            (root / folder).mkdir(parents=True)
        palette = np.zeros((256, 3), np.uint8) + np.uint8(128)
        palette[:3] = COLORS
        every = []
        for i in range(7):
            labels = np.zeros((30 + i, 41 - i), np.uint8)
            labels[4 : 12 + 2 * i, 6:28] = 255
            labels[5 : 11 + 2 * i, 7:27] = 1 + i % 2
            Image.fromarray(palette[labels]).save(root / f"JPEGImages/2007_{i}.jpg")
            image = Image.fromarray(labels)
            image.putpalette(palette.tobytes())
            image.save(root / f"SegmentationClass/2007_{i}.png")
            every.append(labels.ravel())
        for split, numbers in (("train", range(4)), ("val", range(4, 7))):
            names = "".join(f"2007_{i}\n" for i in numbers)
            (root / f"ImageSets/Segmentation/{split}.txt").write_text(names)
        return np.concatenate(every[4:])

    def test_two_ranks_of_one_image_equal_one_rank_and_count_each_pixel(self):
        labels = self.write_voc()
        self.script("list_voc.py", "VOC 2012")
        self.write_net()
        self.assertRegex(self.check(), r"grid6 +1x2048x6x6\n")
        self.write_resnet50()
        settings = f"max_iter: 1 test_interval: 1 {NO_SNAPSHOT}"
        # This bias makes class 1 win everywhere, so that the labels alone give the IoU.
        bias = [0, 8] + [0] * 19
        weights = [0.001 * (i % 7 - 3) for i in range(21 * 8)]
        layers = (
            f"{self.SMALL}; head: convolution_param {{ num_output: 8 }}; classifier: "
            f"blobs {{ shape {{ dim: [21, 8, 1, 1] }} data: {weights} }}"
            f"blobs {{ shape {{ dim: 21 }} data: {bias} }}"
        )
        two = self.train(settings, layers, "--weights=resnet50")
        settings += " global_batch_size: 2"
        one = self.train(settings, layers, "--weights=resnet50", ranks=1)
        self.assertIn("1 a rank x 2 ranks", two)
        np.testing.assert_allclose(*(outputs(log, "loss", "Train") for log in (one, two)), 1e-5)
        share = np.mean(labels[labels != 255] == 1)
        np.testing.assert_allclose(outputs(two, "class_iou"), [0, share, 0] + [np.nan] * 18, 1e-5)
        np.testing.assert_allclose(outputs(two, "mean_iou"), [share / 3], 1e-5)

    def test_missing_files_are_named(self):
        self.write_voc()
        self.refused("Name the folder VOCdevkit/VOC2012", "list_voc.py", ".")
        (self.folder / "VOC 2012/SegmentationClass/2007_5.png").unlink()
        self.refused("there is no .*2007_5.png", "list_voc.py", "VOC 2012")
        self.assertFalse(self.data.exists())


class VideoTest(ExampleTest):
    example = "video_tsn"
    EXTRACT = ("extract_frames.py", "my clips", "my clips")

    def prepare(self, name, *clip_flags):
        self.script("make_clips.py", "my clips", *clip_flags)
        self.script(*self.EXTRACT, self.data / name, "--shorter_side", 48)

    def test_motion_is_learnt_from_flow_but_not_from_single_frames(self):
        self.prepare("motion")
        train, test = (
            set((self.data / "motion" / name).read_text().splitlines())
            for name in ("train.txt", "test.txt")
        )
        self.assertEqual((len(train), len(test), len(train | test)), (100, 100, 200))
        log = self.train(NO_SNAPSHOT, solver="motion_solver")
        self.assertIn("2 synchronised", log)
        self.assertGreater(outputs(log, "accuracy")[-1], 0.95)

        log = self.train(
            NO_SNAPSHOT,
            "VideoData: video_data_param { modality: RGB new_length: 1 num_segments: 1 }"
            " transform_param { is_flow: false std_value: 58 };"
            "segments: reshape_param { shape { dim: [-1, 3, 0, 0] } };"
            "by_clip: reshape_param { shape { dim: [-1, 1] } }",
            solver="motion_solver",
        )
        # Chance is 0.25, with a deviation of 0.043 for 100 clips.
        self.assertLess(outputs(log, "accuracy")[-1], 0.45)

    def step_on_ucf101(self, net, weights):
        self.prepare("ucf101", "--train=1", "--test=1")
        self.write_net(net, name=net)
        log = self.train(
            f"global_batch_size: 4 max_iter: 1 test_interval: 1 {NO_SNAPSHOT}",
            "VideoData: transform_param { crop_size: 40 } video_data_param { batch_size: 2 }",
            f"--weights={weights}",
            solver=f"{net}_solver",
        )
        self.assertIn("Not in the file: action_fc\n", log)
        self.assertIn("53 synchronised", log)
        self.assertAlmostEqual(outputs(log, "loss", "Train")[0], math.log(101), delta=0.2)
        self.assertLess(outputs(log, "loss")[0], math.log(101))

    def test_rgb_net_takes_a_step_from_pretrained_weights(self):
        self.write_resnet50()
        self.step_on_ucf101("rgb", "resnet50")

    def test_flow_net_takes_a_step_from_widened_weights(self):
        colors = self.write_resnet50()["conv1.weight"]
        self.script("flow_weights.py", "resnet50", "flow.safetensors")
        widened = load_file(self.folder / "flow.safetensors")["conv1.weight"]
        np.testing.assert_allclose(widened.sum(1), colors.sum(1) * 10 / 3, atol=1e-5)
        self.refused("exists", "flow_weights.py", "resnet50", "flow.safetensors")
        self.step_on_ucf101("flow", "flow.safetensors")

    def test_flow_points_the_way_of_the_motion(self):
        self.prepare("frames", "--train=1", "--test=1")
        lines = (self.data / "frames/test.txt").read_text().splitlines()
        ways = [("Down", "y", 1), ("Left", "x", -1), ("Right", "x", 1), ("Up", "y", -1)]
        for label, (name, axis, sign) in enumerate(ways):
            clip = f"{name}/v_{name}_001.avi"
            self.assertEqual(lines[label], f"{clip} 9 {label}")
            levels = np.array(Image.open(self.data / "frames" / clip / f"flow_{axis}_0009.jpg"))
            self.assertGreater(sign * (levels.mean() - 128), 0.5)

    def test_bad_videos_are_all_named_and_a_second_run_goes_on(self):
        self.script("make_clips.py", "my clips", "--train=1", "--test=1")
        clips = self.folder / "my clips"
        (clips / "Down/v_Down_000.avi").unlink()
        (clips / "Left/v_Left_000.avi").write_text("no video")
        cut = clips / "Up/v_Up_001.avi"
        cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
        extract = (*self.EXTRACT, "frames", "--shorter_side=32")
        self.refused(r"(?s)v_Up_001.avi: it ends after.*3 of 8 videos", *extract)
        self.assertFalse((self.folder / "frames/train.txt").exists())

        (clips / "Right/v_Right_000.avi").unlink()
        self.script(*extract, "--skip_unreadable")
        listed = (self.folder / "frames/train.txt").read_text()
        self.assertEqual(listed, "Right/v_Right_000.avi 9 2\nUp/v_Up_000.avi 9 3\n")

        self.refused("made with --shorter_side 32", *self.EXTRACT, "frames")
        self.refused("holds other files", *self.EXTRACT, "my clips")
        self.refused("not empty", "make_clips.py", "my clips")
        (clips / "trainlist01.txt").write_text("\nUp/v_Up_000.avi 3\n")
        self.refused("trainlist01.txt:2: .* Up the label 4", *extract)


if __name__ == "__main__":
    unittest.main()
