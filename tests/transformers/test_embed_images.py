"""From image files to the answer to a query, with the similarities that `transformers` gives."""

import numpy as np
import pyarrow.parquet
from support import FIXTURES, MPIRUN, QUERY, ScriptTest, expected, photos

CHECKPOINT = FIXTURES / "clip"
EMBED, SEARCH = "embed_images/embed.py", "embed_images/search.py"
# JPEG changes pixels by a level or two, which images of 12x12 do not average out.
TOLERANCE = 0.01


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class EmbedTest(ScriptTest):
    def setUp(self):
        super().setUp()
        self.images, self.output = self.folder / "my photos", self.folder / "embeddings"
        self.images.mkdir()
        self.names = [f"photo {i} é.JPG" for i in range(len(photos()))]
        for name, photo in zip(self.names, photos()):
            photo.save(self.images / name, quality=100, subsampling=0)
        self.wanted = {
            name: unit(expected("clip")[name]) for name in ("image_embeds", "text_embeds")
        }

    def embed(self, *flags):
        flags += ("--cpu", "--part_size", 2)
        self.script(EMBED, CHECKPOINT, self.images, self.output, *flags)

    def test_search_ranks_the_images_of_all_parts(self):
        (self.images / "broken.jpg").write_text("no image")
        self.embed("--launcher", f"{MPIRUN} -np 2")
        lines = self.script(SEARCH, CHECKPOINT, self.output, QUERY, "--count", 4).splitlines()
        scores, paths = zip(*(line.split(" ", 1) for line in lines))
        wanted = self.wanted["image_embeds"] @ self.wanted["text_embeds"][0]
        best = np.argsort(-wanted)[:4]
        self.assertEqual([path.split("/")[-1] for path in paths], [self.names[i] for i in best])
        self.assert_close(np.array(scores, float), wanted[best], TOLERANCE)

    def test_a_rerun_does_only_the_missing_parts(self):
        self.embed()
        kept, lost = (self.output / f"image_embeds/image_embeds_{k}.npy" for k in range(2))
        written, rows = kept.stat().st_mtime_ns, lost.read_bytes()
        lost.unlink()
        self.embed()
        self.assertEqual((kept.stat().st_mtime_ns, lost.read_bytes()), (written, rows))

    def test_an_unfinished_job_is_not_searched(self):
        self.embed()
        for name in ("failures.jsonl", "metadata/metadata_2.jsonl"):
            (self.output / name).unlink()
        self.refused("is not complete", SEARCH, CHECKPOINT, self.output, QUERY)

    def layout(self):
        target = self.folder / "layout"
        self.embed("--clip_retrieval", target)
        arrays = {
            folder.name: np.concatenate(
                [np.load(folder / f"{folder.name}_{k}.npy") for k in range(3)]
            )
            for folder in target.glob("*_emb")
        }
        self.assertEqual({array.dtype for array in arrays.values()}, {np.dtype(np.float16)})
        self.assert_close(arrays["img_emb"], self.wanted["image_embeds"], TOLERANCE)
        columns = pyarrow.parquet.read_table(target / "metadata").to_pydict()
        self.assertEqual([path.split("/")[-1] for path in columns["image_path"]], self.names)
        return arrays, columns

    def test_layout_of_clip_retrieval(self):
        arrays, columns = self.layout()
        self.assertEqual((list(arrays), list(columns)), (["img_emb"], ["image_path"]))

    def test_captions_are_embedded_too(self):
        captions = [QUERY, "the zebra sits", "a big dog runs on the green mat is cut short", "", ""]
        for name, caption in zip(self.names[:3], captions):
            (self.images / name).with_suffix(".txt").write_text(caption)
        arrays, columns = self.layout()
        self.assertEqual(columns["caption"], captions)
        self.assert_close(arrays["text_emb"][:3], self.wanted["text_embeds"], 1e-3)

    def test_mistakes_are_named(self):
        self.refused("has no embeddings", SEARCH, CHECKPOINT, self.images, QUERY)
        self.refused("for CLIPModel", EMBED, FIXTURES / "gpt2", self.images, self.output)
        flags = ["--clip_retrieval", self.images]
        self.refused("exists. Remove it", EMBED, CHECKPOINT, self.images, self.output, *flags)
