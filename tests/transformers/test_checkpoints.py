"""The nets that write_net.py writes compute what `transformers` does, from the same files."""

import json
import re

import lockstep
import numpy as np
from safetensors.numpy import load_file, save_file
from support import BIN, FIXTURES, SOURCE, ScriptTest, expected, photos

TOLERANCE = 2e-5


class InferenceTest(ScriptTest):
    def check(self, checkpoint, flags, inputs, wanted):
        net = self.write_net(checkpoint, *flags)
        model = lockstep.Model(net, checkpoint, threads=1, outputs=list(wanted))
        outputs = lockstep.Session(model).run(inputs)
        for name, array in wanted.items():
            self.assert_close(outputs[name], array, TOLERANCE)

    def check_fixture(self, fixture, flags, source, *results, checkpoint=None):
        arrays = expected(fixture)
        wanted = {name: arrays[name] for name in results}
        self.check(checkpoint or FIXTURES / fixture, flags, {source: arrays[source]}, wanted)

    def test_vit_classifier(self):
        self.check_fixture("vit_classifier", [], "pixel_values", "logits")

    def test_predictor_prepares_images_as_the_checkpoint_says(self):
        checkpoint, images = FIXTURES / "vit_classifier", self.folder / "images"
        images.mkdir()
        for number, photo in enumerate(photos()):
            photo.save(images / f"{number}.png")
        self.command(
            *(BIN / "predictor", "--cpu", "--model", self.write_net(checkpoint)),
            *("--weights", checkpoint, "--input", images, "--output", "out", "--resize", "12x12"),
        )
        (part,) = (self.folder / "out/logits").iterdir()
        # Resizing may round a pixel the other way.
        self.assert_close(np.load(part), expected("vit_classifier")["logits"], 0.01)

    def test_bare_vit_with_other_settings_and_bf16_weights(self):
        self.check_fixture("vit_bare", [], "pixel_values", "last_hidden_state", "pooler_output")

    def test_clip_image_tower_from_shards(self):
        self.check_fixture("clip", ["--tower", "image"], "pixel_values", "image_embeds")

    def test_clip_text_tower_reads_the_first_end_token(self):
        self.check_fixture("clip", ["--tower", "text"], "input_ids", "text_embeds")

    def test_old_clip_text_tower_reads_the_largest_id(self):
        text = json.loads((FIXTURES / "clip/config.json").read_text())["text_config"]
        checkpoint = self.edited("clip", text_config_dict={**text, "eos_token_id": 2})
        arrays = expected("clip")
        self.assertGreater(np.abs(arrays["old_text_embeds"] - arrays["text_embeds"]).max(), 0.1)
        inputs = {"input_ids": arrays["input_ids"]}
        self.check(checkpoint, ["--tower=text"], inputs, {"text_embeds": arrays["old_text_embeds"]})

    def test_gpt2(self):
        self.check_fixture("gpt2", [], "input_ids", "logits")

    def test_gpt2_with_a_head_of_its_own(self):
        self.check_fixture("gpt2_untied", [], "input_ids", "logits")

    def test_gpt2_with_the_published_tensor_names(self):
        checkpoint = self.edited("gpt2")
        tensors = load_file(FIXTURES / "gpt2/model.safetensors")
        renamed = {name.removeprefix("transformer."): array for name, array in tensors.items()}
        save_file(renamed, checkpoint / "model.safetensors")
        self.check_fixture("gpt2", [], "input_ids", "logits", checkpoint=checkpoint)

    def test_gpt2_last_token(self):
        arrays = expected("gpt2")
        inputs, wanted = {"input_ids": arrays["input_ids"][:, :4]}, arrays["logits"][:, 3]
        self.check(FIXTURES / "gpt2", ["--last_token"], inputs, {"logits": wanted})

    def test_config_as_windows_saves_it(self):
        config = self.edited("gpt2") / "config.json"
        config.write_bytes(config.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
        self.check_fixture("gpt2", [], "input_ids", "logits", checkpoint=config.parent)

    def test_an_edited_net_is_kept(self):
        (self.folder / "net.prototxt").write_text("mine")
        self.write_net(FIXTURES / "gpt2")
        self.assertEqual((self.folder / "net.prototxt.old").read_text(), "mine")


class RefusalTest(ScriptTest):
    def check(self, message, checkpoint, *flags):
        net = self.folder / "net.prototxt"
        self.refused(message, "transformers/write_net.py", checkpoint, net, *flags)
        self.assertFalse(net.exists())

    def test_unsupported_settings_are_named(self):
        for fixture, name, value in [
            ("gpt2", "model_type", "llama"),
            ("gpt2", "architectures", ["GPT2ForSequenceClassification"]),
            ("gpt2", "scale_attn_weights", False),
            ("gpt2", "scale_attn_by_inverse_layer_idx", True),
            ("gpt2", "add_cross_attention", True),
            ("gpt2", "quantization_config", {"bits": 4}),
            ("gpt2", "n_head", "two"),
            ("vit_bare", "hidden_act", "mish"),
            ("vit_bare", "pruned_heads", {"0": [1]}),
            ("vit_bare", "image_size", [1, 2, 3]),
        ]:
            with self.subTest(name):
                message = re.escape(f'config.json: "{name}" is {json.dumps(value)}.')
                self.check(message, self.edited(fixture, **{name: value}))

    def test_unsupported_resampling(self):
        self.check(
            '"resample" is 1', self.edited("vit_classifier", "preprocessor_config.json", resample=1)
        )

    def test_a_crop_of_a_squashed_image(self):
        file, square = "preprocessor_config.json", {"height": 14, "width": 14}
        self.check("only shortest_edge", self.edited("clip", file, size=square), "--tower", "image")
        self.check("only shortest_edge", self.edited("vit_classifier", file, do_center_crop=True))

    def test_layer_counts_that_the_weights_do_not_have(self):
        self.check('no tensor "transformer.h.3.ln_1.weight"', self.edited("gpt2", n_layer=4))

    def test_flags_that_do_not_suit_the_model(self):
        self.check("--tower image or --tower text", FIXTURES / "clip")
        self.check("Leave out --last_token", FIXTURES / "vit_bare", "--last_token")
        self.check("takes 1 to 16 tokens, not 17", FIXTURES / "gpt2", "--tokens", 17)
        self.check("Give --dropout", self.edited("gpt2", attn_pdrop=0.1), "--train", "list.txt")

    def test_missing_and_damaged_files(self):
        checkpoint = self.edited("gpt2")
        self.check("is not a folder", self.folder / "absent")
        self.check("is not a folder", checkpoint / "config.json")
        (checkpoint / "model.safetensors").write_text("version https://git-lfs")
        self.check("model.safetensors is damaged", checkpoint)
        (checkpoint / "model.safetensors").unlink()
        self.check("call save_pretrained", checkpoint)
        (checkpoint / "config.json").write_text("{")
        self.check("config.json is no JSON object", checkpoint)


class TrainingTest(ScriptTest):
    def losses(self, ranks, *flags):
        (self.folder / "list.txt").write_text(f"{FIXTURES}/gpt2/text.h5\n")
        self.write_net(FIXTURES / "gpt2", "--train", "list.txt", *flags)
        log = self.command(
            *(BIN / "trainer", "--cpu"),
            *("--solver", SOURCE / "examples/transformers/solver.prototxt"),
            *("--weights", FIXTURES / "gpt2/model.safetensors"),
            *("--set_layer", "text: hdf5_data_param { shuffle: false }"),
            "--set",
            "precision: FP32 "
            'net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" warmup_iter: 0 max_iter: 10 '
            'display: 1 average_loss: 1 snapshot_after_train: false snapshot_prefix: "run"',
            ranks=ranks,
        )
        return np.array(re.findall(r"Train net output #0: loss = (\S+)", log), float)

    def test_one_and_two_ranks_have_the_losses_of_pytorch(self):
        wanted = np.array(json.loads((FIXTURES / "gpt2/expected.json").read_text())["losses"])
        for ranks in (1, 2):
            with self.subTest(ranks=ranks):
                self.assert_close(self.losses(ranks), wanted, 5e-5)

    def test_dropout_is_the_same_on_one_and_two_ranks(self):
        plain = json.loads((FIXTURES / "gpt2/expected.json").read_text())["losses"]
        alone = self.losses(1, "--dropout", 0.2)
        self.assertGreater(np.abs(alone - plain).max(), 0.01)
        self.assert_close(self.losses(2, "--dropout", 0.2), alone, 5e-5)

    def test_text_becomes_samples_whose_labels_are_the_next_tokens(self):
        try:
            import h5py
        except ImportError:
            self.skipTest("SKIPPED: this Python lacks h5py")
        text = self.folder / "text.txt"
        text.write_bytes("a the of\r\non cat dog\r\nred green".encode("utf-8-sig"))
        arguments = [
            "transformers/tokenize_text.py",
            FIXTURES / "gpt2",
            text,
            "--output",
            self.folder,
        ]
        self.script(*arguments, "--tokens", 3)
        with h5py.File((self.folder / "list.txt").read_text().strip()) as file:
            self.assertEqual(file["input_ids"][:].tolist(), [[0, 1, 2], [3, 4, 5]])
            self.assertEqual(file["next_ids"][:].tolist(), [[1, 2, 3], [4, 5, 6]])
        self.refused("only 8 tokens", *arguments, "--tokens", 8)
