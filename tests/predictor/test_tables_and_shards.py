"""Tables as inputs, and shards that are compressed or have more than an image and a label."""

import io
import json
import tarfile

from project import (
    BIN,
    BODY,
    SOFTMAX,
    TRANSFORM,
    PredictorTest,
    expect_close,
    forward,
    np,
    pixels,
    prepared,
)


class TablesAndShardsTest(PredictorTest):
    def setUp(self):
        super().setUp()
        self.write_images(3)
        self.scores = forward(prepared([pixels(i) for i in range(3)]))["prob"]

    def write_shard(self, name, members):
        with tarfile.open(self.folder / name, "w:gz" if name.endswith("gz") else "w") as archive:
            for member, contents in members.items():
                data = contents.encode() if isinstance(contents, str) else self.image(contents)
                info = tarfile.TarInfo(member)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))

    def image(self, number):
        return (self.folder / f"images/{number:02}.png").read_bytes()

    def test_a_table_gives_the_output_of_its_list(self):
        self.write("list", "00.png 4\n01.png 0\n02.png 6\n")
        self.predict("--root_folder=images", input="list", output="clean")
        for i, text in enumerate(
            [
                '\ufeffMay;\r\n;\r\nLABEL;File\r\n4,0;00.png\r\n0;"01.png"\r\n;\r\n6;02.png\r\n',
                "00.png\t4\n01.png\t0\n02.png\t6\n",
            ]
        ):
            self.write("images/table.csv", text)
            self.predict(input="images/table.csv", output=f"out{i}")
            self.assertEqual(self.contents(f"out{i}"), self.contents("clean"))

    def test_labels_of_any_kind_do_not_cost_a_row(self):
        self.write("t.csv", "path,x,y,note\nimages/00.png,0.1,1,a\nimages/01.png,?,0,b\n,1,1,c\n")
        for flag, labels, message in [
            (
                "--label_columns=x,y",
                [[0.1, 1], None],
                r'No label is read for 1 sample.*t.csv:3: .*"\?"',
            ),
            ("--label_columns=y", [1, 0], "Top-1"),
            ("--path_column=path", [None, None], 'No labels .* "note" holds text'),
        ]:
            self.assertRegex(self.predict(flag, input="t.csv"), message)
            expect_close(self.array("prob"), self.scores[:2])
            self.assertEqual(self.column("label"), labels)
            self.assertIn("no path", self.column("error", "failures.jsonl")[0])

    def test_class_names_need_those_of_training_for_an_accuracy(self):
        best = self.scores.argmax(1)
        rows = "".join(f"images/{i:02}.png,kind {9 - best[i]}\n" for i in range(3))
        self.write("table.csv", rows)
        self.assertIn("There is no accuracy", self.predict(input="table.csv"))
        self.write("names.csv", "id,name\n" + "".join(f"{k},kind {9 - k}\n" for k in range(7)))
        log = self.predict("--labels=names.csv", input="table.csv", output="named")
        self.assertIn('Top-1 accuracy of "prob" = 1 (3 of 3)', log)

    def test_the_nets_settings_apply_where_they_fit_the_table(self):
        source = 'source: "gone.csv" root_folder: "images" path_column: "a" label_columns: "y"'
        self.write(
            "net.prototxt",
            f'layer {{ name: "data" type: "ImageData" top: "data" top: "label" {TRANSFORM} '
            f"image_data_param {{ {source} }} }}{BODY}{SOFTMAX}",
        )
        self.write("new/table.csv", "file,note,y\n01.png,dark,4\n")
        for flags in [], ["--path_column=file"]:
            self.predict(*flags, input="new/table.csv")
            expect_close(self.array("prob"), self.scores[1:2])
            self.assertEqual(self.column("label"), [4])
        self.write("new/01.png", pixels(2))
        self.expect_refusal("images/01.png.*new/01.png.*--root_folder", input="new/table.csv")

    def test_the_fields_of_a_json_are_passed_on(self):
        fields = {"url": 'a "b"', "size": [8, 8], "index": 9, "label": 1, "error": None}
        fields["ids"] = [2**64 - 1, 2**64 + 1, -(2**63), -(2**63) - 1, 1e20, f'" {2**64}\\']
        deep = "[" * 100_000 + "]" * 100_000
        members = {"0.in.png": 0, "0.json": json.dumps(fields), "0.out.cls": "1"}
        members |= {"1.png": 1, "1.json": '{"a": NaN}', "2.bin": 2, "2.json": f'{{"a": {deep}}}'}
        self.write_shard("set.tar", members | {"3.json": '{"url": "lost"}'})
        for computed in (3, 0):
            self.assertIn(f"{computed} computed", self.predict(input="set.tar"))
        expect_close(self.array("prob"), self.scores)
        own = {"index": 0, "image_path": "0.in.png", "shard": "set.tar", "label": 1}
        passed = {"url": 'a "b"', "size": [8, 8], "json_index": 9, "json_error": None}
        passed["ids"] = [2**64 - 1, str(2**64 + 1), -(2**63), str(-(2**63) - 1), *fields["ids"][4:]]
        self.assertEqual(self.lines()[0], own | passed)
        self.assertEqual(self.column("json"), [None, '{"a": NaN}', members["2.json"]])
        [failure] = self.lines("failures.jsonl")
        self.assertEqual((failure["index"], failure["url"]), (3, "lost"))

    def test_a_flag_picks_among_the_images_of_a_sample(self):
        self.write_shard("set.tar", {"0.a.png": 2, "0.b.png": 0, "1.a.png": 2, "1.b.png": 1})
        self.expect_refusal('"a.png" and "b.png".*image_member', input="set.tar")
        self.predict("--image_member=b.png", input="set.tar")
        expect_close(self.array("prob"), self.scores[:2])

    def test_compressed_shards_are_read_and_converted(self):
        for i in range(3):
            self.write_shard(f"{i}.tar.gz", {f"{i}.cls": str(i), f"{i}.png": i})
        self.predict("--part_size=1", input="*.tar.gz", ranks=2)
        expect_close(self.array("prob"), self.scores)
        self.run_to_end([BIN / "convert_imageset", "--shuffle", "", "*.tar.gz", "db"], ranks=0)
        self.predict(input="db", output="converted")
        order = np.argsort(self.column("label", output="converted"))
        expect_close(self.array("prob", "converted")[order], self.scores)
