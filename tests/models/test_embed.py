"""`lockstep embed` and `lockstep predict` give what the models' libraries do."""

import csv
import json

import numpy as np
import pyarrow.parquet
from support import CLASSES, FIXTURES, QUERY, TEXTS, ScriptTest, expected, photos

TOLERANCE = 2e-5
CLIP = FIXTURES / "clip"


def rounding_of(outputs):
    """A ResNet ends in no norm, so its outputs and their rounding may have any size."""
    return 5e-6 * np.abs(outputs).max()


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class CommandTest(ScriptTest):
    def words(self, fixture, source, *flags, command="embed", output="out"):
        return command, "--model", FIXTURES / fixture, "--input", source, "--output", output, *flags


class OnEachDeviceTest(CommandTest):
    def test_images_have_their_pooled_outputs(self):
        self.write_photos()
        for fixture in ("timm_resnet", "resnet", "dinov2"):
            with self.subTest(fixture):
                self.in_process(*self.words(fixture, "images", output=fixture))
                wanted = expected(fixture)["embeddings"]
                self.assert_close(self.rows(f"{fixture}/embeddings"), wanted, rounding_of(wanted))

    def test_images_have_their_logits_and_names(self):
        self.write_photos()
        for fixture in ("timm_resnet", "resnet"):
            with self.subTest(fixture):
                words = self.words(
                    fixture, "images", "--top_k=2", command="predict", output=fixture
                )
                printed, wanted = self.in_process(*words), expected(fixture)["logits"]
                self.assert_close(self.rows(f"{fixture}/scores"), wanted, rounding_of(wanted))
                names = [
                    [x["name"] for x in line["top_k"]]
                    for line in self.lines(f"{fixture}/metadata/*")
                ]
                self.assertEqual(names, [[CLASSES[i] for i in np.argsort(-x)[:2]] for x in wanted])
                self.assertIn(f"0.png: {names[0][0]} (", printed)

    def test_texts_keep_their_order(self):
        (self.folder / "texts.txt").write_text("\n".join(TEXTS))
        for fixture in ("bert", "roberta"):
            with self.subTest(fixture):
                self.in_process(*self.words(fixture, "texts.txt", output=fixture))
                wanted = expected(fixture)["embeddings"]
                self.assert_close(self.rows(f"{fixture}/embeddings"), wanted, TOLERANCE)
                self.assertEqual([x["text"] for x in self.lines(f"{fixture}/metadata/*")], TEXTS)

    def test_two_ranks_share_the_layers_of_an_encoder(self):
        (self.folder / "texts.txt").write_text("\n".join(TEXTS))
        self.lockstep(*self.words("bert", "texts.txt", "--tensor_parallel=2"), ranks=2)
        self.assert_close(self.rows("out/embeddings"), expected("bert")["embeddings"], TOLERANCE)

    def test_two_ranks_embed_images_and_their_captions(self):
        self.write_photos()
        (self.folder / "images/1.txt").write_text(QUERY)
        (self.folder / "images/0 broken.png").write_text("no image")
        self.lockstep(*self.words("clip", "images"), ranks=2)
        self.assert_close(self.rows("out/embeddings"), expected("clip")["image_embeds"], TOLERANCE)
        texts = self.rows("out/text_embeddings")
        self.assertEqual(len(texts), 5)
        self.assert_close(texts[1], expected("clip")["text_embeds"][0], TOLERANCE)


class TextTest(CommandTest):
    def embed(self, name, contents, *flags):
        (self.folder / name).write_bytes(contents)
        self.in_process(*self.words("roberta", name, *flags, output=f"{name}.out"))
        return self.rows(f"{name}.out/embeddings")

    def test_a_vector_depends_on_neither_its_batch_nor_the_ranks(self):
        order = np.random.default_rng(1).integers(len(TEXTS), size=600)
        lines = "".join(json.dumps(TEXTS[i]) + "\n" for i in order)
        vectors = self.embed("many.jsonl", lines.encode())
        self.assert_close(vectors, expected("roberta")["embeddings"][order], TOLERANCE)
        self.assert_close(vectors[:1], self.embed("one.jsonl", lines.split("\n")[0].encode()), 1e-6)
        self.lockstep(*self.words("roberta", "many.jsonl"), ranks=2)
        self.assert_close(self.rows("out/embeddings"), vectors, 0)

    def test_each_form_of_a_file_gives_the_same_rows(self):
        wanted = expected("roberta")["embeddings"]
        windows = "\r\n".join([*TEXTS, "", ""]).encode("utf-8-sig")
        self.assert_close(self.embed("windows.txt", windows), wanted, TOLERANCE)
        rows = [{"id": str(i), "Body": text.replace(" ", "\n", 1)} for i, text in enumerate(TEXTS)]
        for name, separator in (("a.csv", ","), ("b.csv", ";"), ("c.tsv", "\t")):
            with (self.folder / name).open("w", newline="", encoding="utf-8-sig") as file:
                table = csv.DictWriter(file, rows[0], delimiter=separator)
                table.writeheader()
                table.writerows([{}, *rows])
            vectors = self.embed(name, (self.folder / name).read_bytes(), "--text_column=body")
            self.assert_close(vectors, wanted, TOLERANCE)
            self.assertEqual(
                [x["id"] for x in self.lines(f"{name}.out/metadata/*")], [x["id"] for x in rows]
            )
        lines = "\n\n".join(json.dumps({"text": text, "input_ids": 3}) for text in TEXTS)
        self.assert_close(self.embed("d.jsonl", lines.encode()), wanted, TOLERANCE)

    def test_quotes_in_a_plain_tsv_file_are_text(self):
        self.embed("a.tsv", b'id\ttext\n1\t"the cat" sits\n2\t"a dog\n3\tmat"\n')
        texts = [line["text"] for line in self.lines("a.tsv.out/metadata/*")]
        self.assertEqual(texts, ['"the cat" sits', '"a dog', 'mat"'])

    def test_a_rerun_computes_only_new_texts(self):
        (self.folder / "texts.txt").write_text("\n".join(TEXTS))
        log = self.lockstep(*self.words("roberta", "texts.txt"))
        self.assertIn("1 of 12 texts are cut to the model's 12 tokens", log)
        (self.folder / "texts.txt").write_text("\n".join(["mat", *TEXTS]))
        self.assertIn("1 computed, and 12 kept", self.lockstep(*self.words("roberta", "texts.txt")))

    def test_clip_takes_texts_too(self):
        (self.folder / "texts.txt").write_text(f"{QUERY}\nthe zebra sits")
        self.in_process(*self.words("clip", "texts.txt"))
        self.assert_close(
            self.rows("out/embeddings"), expected("clip")["text_embeds"][:2], TOLERANCE
        )

    def test_files_that_are_ambiguous_or_damaged_are_named(self):
        for name, contents, message in [
            ("a.txt", "café".encode("latin-1"), "a.txt is not UTF-8"),
            ("b.txt", "the cat".encode("utf-16-le"), "b.txt is not UTF-8"),
            ("c.txt", b"\n\n", "c.txt has no texts"),
            ("d.csv", b"id,body\n1,cat", 'no column "text" among ."id", "body".'),
            ("e.csv", b"text\na cat, a dog", "e.csv:2: the row has more cells"),
            ("f.csv", b'text\n"a cat\na dog', "f.csv:3: .* Check the quotes"),
            ("f.tsv", b'id\ttext\n1\t"a cat\n2\ta dog"', "f.tsv:3: .* one text or several rows"),
            ("g.jsonl", b'{"text": "a"}\n{"text": null}', 'g.jsonl:2: its "text" is missing'),
            ("h.jsonl", b'[\n{"text": "a"}]', "h.jsonl:1: the line is no JSON object"),
        ]:
            with self.subTest(name):
                (self.folder / name).write_bytes(contents)
                self.command_refused(message, *self.words("roberta", name))
                self.assertFalse((self.folder / "out").exists())


class ImageTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write_photos()

    def test_search_ranks_the_images(self):
        self.in_process(*self.words("clip", "images"))
        search = ("embed_images/search.py", CLIP, self.folder / "out", QUERY)
        scores, paths = zip(*map(str.split, self.script(*search, "--count", 4).splitlines()))
        wanted = unit(expected("clip")["image_embeds"]) @ unit(expected("clip")["text_embeds"][0])
        best = np.argsort(-wanted)[:4]
        self.assertEqual(list(paths), [f"{i}.png" for i in best])
        self.assert_close(np.array(scores, float), wanted[best], 1e-3)
        (self.folder / "out/failures.jsonl").unlink()
        self.refused("is not complete", *search)

    def test_a_table_gives_images_their_captions(self):
        rows = [
            "file,caption",
            "images/absent.png,mat",
            ",",
            f"images/3.png,{QUERY}",
            "images/1.png,the zebra sits",
        ]
        (self.folder / "pairs.csv").write_text("\n".join(rows))
        self.in_process(*self.words("clip", "pairs.csv"))
        self.assert_close(
            self.rows("out/embeddings"), expected("clip")["image_embeds"][[3, 1]], TOLERANCE
        )
        self.assert_close(
            self.rows("out/text_embeddings"), expected("clip")["text_embeds"][:2], TOLERANCE
        )

    def layout(self):
        self.in_process(*self.words("clip", "images", "--layout=clip-retrieval"))
        images = self.rows("out/img_emb")
        self.assertEqual(images.dtype, np.float16)
        self.assert_close(images, unit(expected("clip")["image_embeds"]), 1e-3)
        folders = sorted(path.name for path in (self.folder / "out").glob("[!.]*"))
        return folders, pyarrow.parquet.read_table(self.folder / "out/metadata").to_pydict()

    def test_the_layout_of_clip_retrieval_follows_the_captions(self):
        plain = ["img_emb", "metadata"], {"image_path": [f"{i}.png" for i in range(5)]}
        self.assertEqual(self.layout(), plain)
        captions = [QUERY, "the zebra sits", "a big dog runs on the green mat is cut short", "", ""]
        for number, caption in enumerate(captions[:3]):
            (self.folder / f"images/{number}.txt").write_text(caption)
        self.assertEqual(self.layout()[1]["caption"], captions)
        self.assert_close(
            self.rows("out/text_emb")[:3], unit(expected("clip")["text_embeds"]), 1e-3
        )
        for file in self.folder.glob("images/*.txt"):
            file.unlink()
        self.assertEqual(self.layout(), plain)

    def test_class_folders_and_tables_have_an_accuracy(self):
        best = expected("timm_resnet")["logits"].argmax(1)
        names = [CLASSES[label] for label in (*best[:4], best[4] - 1)]
        for number, (photo, name) in enumerate(zip(photos(), names)):
            (self.folder / "sorted" / name).mkdir(parents=True, exist_ok=True)
            photo.save(self.folder / "sorted" / name / f"{number}.png")
        rows = (f"images/{number}.png,{name}" for number, name in enumerate(names))
        (self.folder / "table.csv").write_text("\n".join(["file,kind", *rows]))
        for source in ("sorted", "table.csv"):
            words = self.words("timm_resnet", source, command="predict", output=f"{source}.out")
            self.assertIn('Top-1 accuracy of "scores" = 0.8 (4 of 5)', self.lockstep(*words))

    def test_other_files_and_other_jobs_are_left_alone(self):
        self.command_refused("did not write", *self.words("dinov2", "images", output="images"))
        self.in_process(*self.words("dinov2", "images"))
        before = (self.folder / "out/net.prototxt").read_text()
        self.command_refused("made with other weights", *self.words("resnet", "images"))
        self.command_refused(
            "did not write", *self.words("clip", "images", "--layout=clip-retrieval")
        )
        self.assertEqual((self.folder / "out/net.prototxt").read_text(), before)
        self.assert_close(self.rows("out/embeddings"), expected("dinov2")["embeddings"], TOLERANCE)

    def test_models_that_do_not_suit_the_command(self):
        self.command_refused("cannot embed images", *self.words("gpt2", "images"))
        self.command_refused("embeds texts, and no folder", *self.words("bert", "images"))
        self.command_refused("no preprocessor_config", *self.words("vit_bare", "images"))
        self.command_refused(
            "has no classifier", *self.words("dinov2", "images", command="predict")
        )

    def test_a_missing_model_is_told_once(self):
        words = ["predict", "--model=nobody/nothing", "--input=images", "--output=out"]
        log = self.lockstep(*words, ranks=2, status=1)
        self.assertEqual(log.count("is no folder, and the hub does not give"), 1)
