"""Each kind of input, and what is done to its images."""

import io
import json
import os
import tarfile
import zlib

from project import (
    BIN,
    BODY,
    TRANSFORM,
    Image,
    PredictorTest,
    expect_close,
    forward,
    input_layer,
    np,
    pixels,
    prepared,
)


def five_crops(image, side):
    bottom, right = image.shape[0] - side, image.shape[1] - side
    corners = [(0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)]
    return [image[top : top + side, left : left + side] for top, left in corners]


class InputsTest(PredictorTest):
    def expect_probabilities(self, seeds):
        expect_close(self.array("prob"), forward(prepared([pixels(i) for i in seeds]))["prob"])

    def test_a_folder_is_searched_in_order_and_has_captions(self):
        names = ['a "b".PNG', "a.png", "a/z.bmp", os.fsdecode(b"caf\xe9.png"), "日本.png"]
        for i, name in enumerate(names):
            self.write(f"images/{name}", pixels(i))
        self.write("images/.hidden.png", pixels(9))
        self.write("images/a.txt", "\ufeffa cat\r\non a mat \r\n")
        self.write("images/a/z.TXT", b"caf\xe9")
        (self.folder / "images/a/loop").symlink_to("..")
        self.predict()
        self.expect_probabilities(range(5))
        self.assertEqual(self.column("image_path"), [*names[:3], "caf\ufffd.png", names[4]])
        self.assertEqual(self.column("image_path_hex"), [*[None] * 3, b"caf\xe9.png".hex(), None])
        self.assertEqual(self.column("caption"), [None, "a cat\non a mat", "caf\ufffd", None, None])

    def test_a_list_with_labels_gives_the_accuracy_and_names(self):
        for i in range(6):
            self.write(f"images/my {i}.png", pixels(i))
        scores = forward(prepared([pixels(i) for i in range(6)]))["prob"]
        order = np.argsort(-scores)
        labels = order[range(6), [0, 0, 1, 2, 3, 6]]
        self.write("list", "\ufeff" + "".join(f"my {i}.png {labels[i]}\r\n\r\n" for i in range(6)))
        self.write("names", "".join(f'class "{i}"\r\n' for i in range(7)))
        flags = ["--root_folder=images", "--labels=names", "--top_k=3", "--part_size=4"]
        for _ in ("first run", "rerun"):
            log = self.predict(*flags, input="list")
            self.assertIn('Top-1 accuracy of "prob" = 0.333333 (2 of 6)', log)
            self.assertIn('Top-3 accuracy of "prob" = 0.666667 (4 of 6)', log)
        self.assertEqual(self.column("label"), labels.tolist())
        for best, classes, row in zip(self.column("top_k"), order[:, :3], scores):
            self.assertEqual([entry["class"] for entry in best], classes.tolist())
            self.assertEqual(best[0]["name"], f'class "{classes[0]}"')
            expect_close(np.array([entry["score"] for entry in best]), row[classes])
        self.write("names", "one\ntwo\n")
        self.expect_refusal('2 names, but "prob" has 7', *flags, input="list")

    def test_images_of_other_formats_are_counted(self):
        self.write_images(1)
        self.write("images/00.txt", "a caption")
        self.write("images/more/scan.tga", pixels(1))
        self.assertIn("Passing over 1 file, such as images/more/scan.tga", self.predict())

    def test_labels_beyond_the_classes_give_no_accuracy(self):
        self.write_images(2)
        self.write("list", "images/00.png 6\nimages/01.png 7\n")
        for _ in ("first run", "rerun"):
            log = self.predict("--part_size=1", input="list")
            self.assertIn('no accuracy: "prob" has 7 values, too few for 1 label', log)
            self.assertNotIn("Top-1", log)

    def test_rows_that_are_not_finite_are_counted(self):
        self.write("net.prototxt", input_layer([1, 2]))
        np.save(self.folder / "rows.npy", [[1, np.nan], [1, 2], [np.inf, np.nan]])
        self.assertIn("infinity is in 2 rows", self.predict("--blobs=data", input="rows.npy"))

    def test_several_crops_are_not_taken_from_an_image_of_their_size(self):
        image = pixels(0, 10, 13)
        self.write("images/0.png", image)
        self.predict("--crops=5")
        expect_close(self.array("prob")[0], forward(prepared(five_crops(image, 8)))["prob"].mean(0))

    def test_a_large_image_is_not_cropped_to_a_detail_unless_that_is_asked(self):
        self.write(
            "net.prototxt",
            """layer { name: "data" type: "Data" top: "data" top: "label"
              data_param { source: "lost" batch_size: 4 } transform_param { crop_size: 8 } }""",
        )
        self.write("images/0.png", pixels(0, 40, 30))
        self.expect_refusal("40x30, and a crop of 8x8.*--resize", "--blobs=data")
        self.predict("--blobs=data", "--resize=9", output="resized")
        self.predict("--blobs=data", "--crop_size=8")
        expect_close(self.array("data")[0], pixels(0, 40, 30)[16:24, 11:19, ::-1].T.swapaxes(1, 2))

    def test_shards_by_a_pattern(self):
        self.write_images(4)
        for shard in range(2):
            with tarfile.open(self.folder / f"shard-{shard:02}.tar", "w") as archive:
                for i in (2 * shard, 2 * shard + 1):
                    archive.add(self.write("text", f"number {i}\n"), f"{i}.txt")
                    archive.add(self.folder / f"images/{i:02}.png", f"{i}.png")
                    archive.add(self.write("text", str(i)), f"{i}.cls")
                archive.add(self.folder / "text", "README.txt")
        self.predict(input="shard-{00..01}.tar")
        self.expect_probabilities(range(4))
        self.assertEqual(
            self.lines()[2],
            {
                "index": 2,
                "image_path": "2.png",
                "shard": "shard-01.tar",
                "caption": "number 2",
                "label": 2,
            },
        )
        self.expect_refusal("no archive shard-02.tar", input="shard-{00..02}.tar")
        self.expect_refusal("in quotes", "shard-01.tar", input="shard-00.tar")

    def test_shards_of_one_name_are_told_apart_by_their_folders(self):
        self.write_images(2)
        for i, folder in enumerate(["set/day1", "set/day2"]):
            (self.folder / folder).mkdir(parents=True)
            with tarfile.open(self.folder / folder / "0.tar", "w") as archive:
                archive.add(self.folder / f"images/{i:02}.png", "cat.png")
        self.predict(input="set/*/0.tar")
        self.expect_probabilities(range(2))
        self.assertEqual(self.column("shard"), ["day1/0.tar", "day2/0.tar"])
        manifest = json.loads(self.contents()["manifest.json"])
        self.assertEqual(
            int(manifest["inputs"]["names"], 16), zlib.crc32(b"0.tar\ncat.png\n\n" * 2)
        )

    def test_a_database(self):
        self.write_images(3)
        self.write("list", "".join(f"{i:02}.png {i + 1}\n" for i in range(3)))
        self.run_to_end([BIN / "convert_imageset", "images/", "list", "records"], ranks=0)
        self.predict(input="records")
        self.expect_probabilities(range(3))
        self.assertEqual(self.column("label"), [1, 2, 3])
        self.expect_refusal("3 channels, and --gray", "--gray", input="records")

    def test_arrays_of_each_type_go_in_as_they_are(self):
        self.write("net.prototxt", input_layer([1, 2], TRANSFORM))
        for number, dtype in enumerate(["<f2", ">f4", "<f8", "i1", ">i2", "<i8", "<u4", "u1", "?"]):
            rows = np.array([[1, -2.5, 0], [100, 5, -6]]).astype("f4" if "f" in dtype else "i8")
            rows = (abs(rows) if "u" in dtype else rows).astype(dtype)
            np.save(self.folder / "rows.npy", rows)
            self.predict("--blobs=data", input="rows.npy", output=f"out{number}")
            expect_close(self.array("data", f"out{number}"), rows.astype("f4"), 0)

    def test_an_array_of_bytes_holds_pixels(self):
        images = np.array([pixels(i) for i in range(3)])
        np.save(self.folder / "rows.npy", images[..., ::-1].transpose(0, 3, 1, 2).copy())
        self.predict(input="rows.npy")
        self.expect_probabilities(range(3))
        self.predict("--resize=8", input="rows.npy", output="same")
        self.assertEqual(self.contents("same"), self.contents())
        self.expect_refusal("not resized. Use image files", "--resize=9", input="rows.npy")

    def test_the_crop_of_an_array_is_rounded_as_asked(self):
        self.write("net.prototxt", input_layer([1, 3, 8, 8]))
        rows = np.arange(2 * 3 * 11 * 13, dtype="f4").reshape(2, 3, 11, 13)
        np.save(self.folder / "rows.npy", rows)
        flags = ["--blobs=data", "--crop_size=8"]
        for output, more, top in [("down", [], 1), ("even", ["--round_crop"], 2)]:
            self.predict(*flags, *more, input="rows.npy", output=output)
            expect_close(self.array("data", output), rows[..., top : top + 8, 2:10], 0)
        self.expect_refusal("3 channels, and --gray", *flags, "--gray", input="rows.npy")

    def test_bad_arrays_are_named(self):
        good = np.zeros((4, 3, 8, 8), "f4")
        for array, pattern in [
            (good.astype("c8"), 'dtype is "<c8"'),
            (np.zeros(3, [("a", "f4")]), "structured"),
            (good[:0], "is empty"),
            (np.float32(1), "first axis"),
            (good[0], "is 3x8x8, but the net's input is 1x3x8x8"),
            (good.transpose(0, 2, 3, 1).copy(), "samples of 8x8x3"),
            (np.full(good.shape, 2**24 + 1), "16777217"),
        ]:
            np.save(self.folder / "rows.npy", array)
            self.expect_refusal(pattern, input="rows.npy")
        file = io.BytesIO()
        np.save(file, good)
        for size, pattern in [(-1, "cut short"), (40, "header is damaged"), (0, "not a .npy")]:
            self.write("rows.npy", file.getvalue()[:size])
            self.expect_refusal(pattern, input="rows.npy")
        self.assertFalse((self.folder / "out").exists())

    def test_no_input_is_an_error(self):
        (self.folder / "images").mkdir()
        self.expect_refusal("images has no JPEG", ranks=2)
        self.expect_refusal("there is no input lost", input="lost")
        self.expect_refusal("is empty", input=self.write("list", "\n"))
        self.expect_refusal("no input can be read.*root_folder", input=self.write("list", "a.png"))

    def test_a_part_of_failures_has_no_rows(self):
        self.write_images(1)
        self.write("list", "lost.png\n" * 9 + "images/00.png\n")
        self.predict("--part_size=1", input="list")
        self.assertEqual(np.load(self.folder / "out/prob/prob_00.npy").shape, (0, 7))
        self.assertEqual(np.load(self.folder / "out/prob/prob_09.npy").shape, (1, 7))
        self.assertEqual(self.column("index", "failures.jsonl"), list(range(9)))

    def test_recipes_match_pillow(self):
        image = Image.fromarray(pixels(0, 6, 9)).resize((46, 24), Image.Resampling.BICUBIC)
        self.write("images/0.png", np.array(image))
        mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
        flags = ["--blobs=data", "--mean=0.485,0.456,0.406", "--std=0.229, 0.224, 0.225"]
        bilinear, bicubic = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
        for number, (recipe, size, kind, top, left) in enumerate(
            [
                ("", (8, 8), bilinear, 0, 0),
                ("--resize=10", (19, 10), bilinear, 1, 5),
                ("--resize=10 --round_crop --interpolation=bicubic", (19, 10), bicubic, 1, 6),
                ("--resize=12x16 --interpolation=BICUBIC", (16, 12), bicubic, 2, 4),
                ("--crop_size=8", (46, 24), bilinear, 8, 19),
            ]
        ):
            self.predict(*flags, *recipe.split(), output=f"out{number}")
            actual = self.array("data", f"out{number}")[0].transpose(1, 2, 0)
            expected = np.array(image.resize(size, kind))[top : top + 8, left : left + 8]
            # Pillow rounds to bytes between its two passes.
            expect_close(255 * (actual * deviation + mean), expected, 1.01)
        self.expect_refusal("use --mean_value", "--mean=104,117,123")

    def test_a_mean_or_a_deviation_alone_keeps_the_other_that_the_net_has(self):
        self.write("images/0.png", pixels(0))
        mean, deviation = np.array([10, 20, 30]), np.array([40, 50, 60])
        rgb = "rgb: true mean_value: [10, 20, 30] std_value: [40, 50, 60]"
        bgr = "mean_value: [30, 20, 10] std_value: [120, 100, 80] scale: 2"
        for number, (settings, flag, expected) in enumerate(
            [
                (rgb, "--mean=.2", (pixels(0) - 51.0) / deviation),
                (bgr, "--mean=.2", (pixels(0) - 51.0) / deviation),
                (rgb, "--std=.2", (pixels(0) - mean) / 51),
                (bgr, "--std=.2", (pixels(0) - mean) / 51),
                ("mean_value: 9 scale: 3", "--mean=.2", (pixels(0) - 51.0) / 255),
                ("mean_value: 9 scale: 3", "--std=.2", pixels(0) / 51),
            ]
        ):
            layer = input_layer([1, 3, 8, 8], f"transform_param {{ {settings} }}")
            self.write("net.prototxt", layer + BODY)
            self.predict("--blobs=data", flag, output=f"out{number}")
            expect_close(self.array("data", f"out{number}")[0].transpose(1, 2, 0), expected)

    def test_an_old_data_layer_gives_its_own_scale_and_crop(self):
        self.write("images/0.png", pixels(0, 10, 10))
        layer = """layer { name: "data" type: "ImageData" top: "data" top: "label"
          image_data_param { source: "none" batch_size: 1 scale: 0.5 crop_size: 8 } }"""
        self.write("net.prototxt", layer + BODY)
        self.predict("--blobs=data")
        expect_close(
            self.array("data")[0].transpose(1, 2, 0), pixels(0, 10, 10)[1:9, 1:9, ::-1] / 2
        )

    def test_a_mean_image_is_cropped_with_the_image(self):
        images = np.array([pixels(i, 12, 12) for i in range(2)])
        for i, image in enumerate(images):
            self.write(f"images/{i}.png", image)
        self.write("list", "0.png 0\n1.png 0\n")
        self.run_to_end([BIN / "convert_imageset", "images/", "list", "records"], ranks=0)
        self.run_to_end([BIN / "compute_image_mean", "records", "mean"], ranks=0)
        self.predict("--mean_file=mean", "--scale=0.03", "--crops=5", "--blobs=fc")
        crops = five_crops((images[0] - images.mean(0))[..., ::-1] * 0.03, 8)
        expected = forward(np.transpose(crops, (0, 3, 1, 2)))["fc"].mean(0)
        expect_close(self.array("fc")[0], expected)

    def test_a_clip_is_averaged_over_segments_and_crops(self):
        for clip in range(2):
            for frame in range(1, 10):
                self.write(f"clips/{clip}/f{frame}.png", pixels(10 * clip + frame, 10, 13))
        self.write("list", "clips/0 9 1\nclips/lost 9 0\nclips/1 9 2\n")
        flags = ["--segments=3", "--crops=10", "--crop_size=8", "--name_pattern=f%d.png"]
        self.predict(*flags, input="list")
        for clip, actual in enumerate(self.array("prob")):
            frames = [pixels(10 * clip + frame, 10, 13) for frame in (2, 5, 8)]
            crops = [crop for frame in frames for crop in five_crops(frame, 8)]
            crops += [crop[:, ::-1] for crop in crops]
            expect_close(actual, forward(prepared(crops))["prob"].mean(0))
        self.assertEqual(self.column("video_path"), ["clips/0", "clips/1"])
        self.assertEqual(self.column("video_path", "failures.jsonl"), ["clips/lost"])

    def test_a_net_of_several_segments_of_flow(self):
        self.write(
            "net.prototxt",
            """layer { name: "data" type: "VideoData" top: "data" top: "label"
              video_data_param { source: "lost" batch_size: 2 modality: FLOW num_segments: 2
                                 name_pattern: "%c%d.png" }
              transform_param { is_flow: true crop_size: 2 } }""",
        )
        for frame in range(1, 9):
            self.write(f"clip/x{frame}.png", np.full((3, 3), frame, np.uint8))
            self.write(f"clip/y{frame}.png", np.full((3, 3), 10 * frame, np.uint8))
        self.write("list", "clip 8 0\n")
        for output, flags, expected in [
            ("as_in_a_test", [], [3, 30, 7, 70]),
            ("frames_2_4_and_6_8", ["--segments=3"], [3, 30, 7, 70]),
            ("frames_1_to_4_and_5_to_8", ["--segments=8"], [2.5, 25, 6.5, 65]),
            ("mirrored", ["--crops=10"], [127.5, 30, 127.5, 70]),
        ]:
            self.predict("--blobs=data", *flags, input="list", output=output)
            expect_close(self.array("data", output)[0, :, 0, 0], expected)


class NetsTest(PredictorTest):
    def setUp(self):
        super().setUp()
        self.write_images(3)
        self.expected = forward(prepared([pixels(i) for i in range(3)]))

    def test_a_training_net_loses_its_source_and_its_losses(self):
        self.write(
            "net.prototxt",
            f"""layer {{ name: "train" type: "Data" top: "data" top: "label"
              include {{ phase: TRAIN }} data_param {{ source: "lost" batch_size: 4 }} }}
            layer {{ name: "test" type: "Data" top: "data" top: "label" include {{ phase: TEST }}
              data_param {{ source: "lost" batch_size: 4 mirror: true }} {TRANSFORM} }}
            {BODY}
            layer {{ name: "all" type: "Gather" bottom: "fc" bottom: "label" top: "fcs" top: "ls" }}
            layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fcs" bottom: "ls" top: "loss" }}
            layer {{ name: "top1" type: "Accuracy" bottom: "fc" bottom: "label" top: "top1" }}""",
        )
        self.write("images/larger.png", pixels(0, 9, 9))
        self.predict()
        expect_close(self.array("prob"), self.expected["prob"])
        self.assertEqual(len(list(self.folder.glob("out/*/*.npy"))), 1)
        self.assertIn("3x9x9, unlike the first", self.column("error", "failures.jsonl")[0])
        self.expect_refusal('"loss" is a loss or needs labels', "--blobs=loss")
        self.expect_refusal('no blob "porb". Did you mean "prob"', "--blobs=porb")

    def test_unit_vectors_of_16_bits_under_another_name(self):
        self.predict("--blobs=fc=img_emb", "--normalize", "--half")
        scores = self.expected["fc"]
        self.assertEqual(self.array("img_emb").dtype, np.float16)
        unit = scores / np.linalg.norm(scores, axis=1, keepdims=True)
        expect_close(self.array("img_emb"), unit, 2**-11)
        flags = ["--blobs=data", "--half", "--scale=1e4"]
        self.expect_refusal("too large for float16", *flags, output="other")
        self.predict(*flags, "--normalize", output="other")

    def test_a_precision_of_16_bits_is_near(self):
        self.predict("--blobs=fc", precision="bf16")
        self.assertTrue(1e-5 < abs(self.array("fc") - self.expected["fc"]).max() < 0.05)

    def test_names_of_blobs_stay_inside_the_folder(self):
        names = ["../up", "a/b", "a_b", "metadata"]
        layers = [f'layer {{ name: "l" type: "ReLU" bottom: "data" top: "{n}" }}' for n in names]
        self.write("net.prototxt", input_layer([1, 3, 8, 8]) + "\n".join(layers))
        self.expect_refusal('"a_b" cannot hold both "a_b" and "a/b"')
        self.expect_refusal("the job's own files", "--blobs=metadata")
        self.predict("--blobs=../up,a/b,a_b=c")
        arrays = sorted(str(p.relative_to(self.folder)) for p in self.folder.rglob("*.npy"))
        self.assertEqual(arrays, ["out/_._up/_._up_0.npy", "out/a_b/a_b_0.npy", "out/c/c_0.npy"])

    def test_blobs_must_have_a_row_for_each_sample_and_need_one_input(self):
        self.write(
            "net.prototxt",
            input_layer([2, 3, 8, 8])
            + """layer { name: "text" type: "Input" top: "text" input_param { shape { dim: 2 } } }
            layer { name: "fixed" type: "Reshape" bottom: "data" top: "fixed"
              reshape_param { shape { dim: [2, -1] } } }
            layer { name: "total" type: "Reduction" bottom: "data" top: "total" }""",
        )
        self.expect_refusal('"total" is scalar', "--blobs=total")
        self.expect_refusal('would need "data" and "text"', "--blobs=fixed,text")
        self.expect_refusal("give --batch_size 2", "--blobs=fixed")
        self.predict("--blobs=fixed", "--batch_size=2")
        self.assertEqual(self.array("fixed").shape, (3, 192))

    def test_a_blob_of_stacked_batches_needs_batches_of_one(self):
        self.write(
            "net.prototxt",
            input_layer([1, 2])
            + """layer { name: "minus" type: "Power" bottom: "data" top: "minus"
              power_param { scale: -1 } }
            layer { name: "both" type: "Concat" bottom: "data" bottom: "minus" top: "both"
              concat_param { axis: 0 } }
            layer { name: "relu" type: "ReLU" bottom: "both" top: "relu" }
            layer { name: "halves" type: "Slice" bottom: "relu" top: "plus" top: "rest"
              slice_param { axis: 0 } }
            layer { name: "twice" type: "Tile" bottom: "data" top: "twice"
              tile_param { axis: -2 tiles: 2 } }""",
        )
        rows = np.array([[1, -2], [3, -4], [5, -6]])
        np.save(self.folder / "rows.npy", rows)
        for blob in ("relu", "twice"):
            pattern = f'"{blob}" is joined.*--batch_size 1'
            self.expect_refusal(pattern, f"--blobs={blob}", input="rows.npy")
        self.predict("--blobs=both", "--batch_size=1", input="rows.npy")
        expect_close(self.array("both"), np.stack([rows, -rows], 1), 0)
        self.predict("--blobs=rest", input="rows.npy", output="halves")
        expect_close(self.array("rest", "halves"), np.maximum(-rows, 0), 0)

    def test_help_and_version(self):
        self.assertIn("--part_size", self.run_to_end([BIN / "predictor", "--help"], 0))
        self.assertRegex(self.run_to_end([BIN / "predictor", "--version"], 0), r"^Lockstep \d")
