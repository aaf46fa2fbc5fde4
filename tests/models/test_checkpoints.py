"""The nets of lockstep.models compute what their libraries do, from the same files."""

import json
import re

import lockstep
import numpy as np
from lockstep import models
from safetensors.numpy import load_file, save_file
from support import BIN, FIXTURES, SOURCE, TEXTS, ScriptTest, expected

TOLERANCE = 2e-5


class InferenceTest(ScriptTest):
    def check(self, network, inputs, wanted):
        weights = network.write(self.folder / "net.prototxt")
        model = lockstep.Model(
            self.folder / "net.prototxt", weights, threads=1, outputs=list(wanted)
        )
        outputs = lockstep.Session(model).run(inputs)
        for name, array in wanted.items():
            self.assert_close(outputs[name], array, TOLERANCE)

    def check_fixture(self, fixture, task, *results, checkpoint=None):
        arrays, network = (
            expected(fixture),
            getattr(models.load(checkpoint or FIXTURES / fixture), task)(),
        )
        self.assertEqual(network.output, results[-1])
        self.check(network, {network.input: arrays[network.input]}, {x: arrays[x] for x in results})

    def test_vit_classifier(self):
        self.check_fixture("vit_classifier", "classifier", "logits")

    def test_net_writes_what_the_predictor_takes(self):
        checkpoint = FIXTURES / "vit_classifier"
        self.write_photos()
        printed = self.in_process("net", "--model", checkpoint, "--output", "vit.prototxt")
        self.assertIn(f"Its weights are {checkpoint}", printed)
        self.command(
            *(BIN / "predictor", "--cpu", "--model", "vit.prototxt"),
            *("--weights", checkpoint, "--input", "images", "--output", "out"),
        )
        self.assert_close(self.rows("out/logits"), expected("vit_classifier")["logits"], TOLERANCE)

    def test_a_network_names_the_tensors_that_it_reads(self):
        model = models.load(FIXTURES / "timm_resnet")
        stored = {name for name in model.checkpoint.shapes if not name.endswith("tracked")}
        self.assertEqual(set(model.classifier().tensor_names), stored)
        renewed = set(model.classifier(7).tensor_names)
        self.assertEqual(renewed ^ stored, {"fc.weight", "fc.bias", "new.fc.weight", "new.fc.bias"})

    def test_bare_vit_with_other_settings_and_bf16_weights(self):
        self.check_fixture("vit_bare", "image_embedder", "last_hidden_state", "pooler_output")

    def test_clip_image_tower_from_shards(self):
        self.check_fixture("clip", "image_embedder", "image_embeds")

    def test_clip_text_tower_reads_the_first_end_token(self):
        self.check_fixture("clip", "text_embedder", "text_embeds")

    def test_old_clip_text_tower_reads_the_largest_id(self):
        text = json.loads((FIXTURES / "clip/config.json").read_text())["text_config"]
        checkpoint = self.edited("clip", text_config_dict={**text, "eos_token_id": 2})
        arrays = expected("clip")
        self.assertGreater(np.abs(arrays["old_text_embeds"] - arrays["text_embeds"]).max(), 0.1)
        inputs = {"input_ids": arrays["input_ids"]}
        self.check(
            models.load(checkpoint).text_embedder(),
            inputs,
            {"text_embeds": arrays["old_text_embeds"]},
        )

    def test_gpt2(self):
        self.check_fixture("gpt2", "language_model", "logits")

    def test_gpt2_with_a_head_of_its_own(self):
        self.check_fixture("gpt2_untied", "language_model", "logits")

    def test_gpt2_with_the_published_tensor_names(self):
        checkpoint = self.edited("gpt2")
        tensors = load_file(FIXTURES / "gpt2/model.safetensors")
        renamed = {name.removeprefix("transformer."): array for name, array in tensors.items()}
        save_file(renamed, checkpoint / "model.safetensors")
        self.check_fixture("gpt2", "language_model", "logits", checkpoint=checkpoint)

    def test_gpt2_last_token(self):
        arrays = expected("gpt2")
        inputs, wanted = {"input_ids": arrays["input_ids"][:, :4]}, arrays["logits"][:, 3]
        network = models.load(FIXTURES / "gpt2").language_model(last_token=True)
        self.check(network, inputs, {"logits": wanted})

    def test_gpt2_in_stages(self):
        net, arrays = self.folder / "net.prototxt", expected("gpt2")
        weights = models.load(FIXTURES / "gpt2").language_model().write(net)
        for stages in (2, 3):
            with self.subTest(stages=stages):
                pipeline = lockstep.Pipeline(net, weights, devices=[None] * stages)
                logits = pipeline.run({"input_ids": arrays["input_ids"]}, micro_batch=2)["logits"]
                self.assert_close(logits, arrays["logits"], TOLERANCE)

    def test_config_as_windows_saves_it(self):
        config = self.edited("gpt2") / "config.json"
        config.write_bytes(config.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
        self.check_fixture("gpt2", "language_model", "logits", checkpoint=config.parent)

    def test_old_names_of_norms_and_old_flags_of_pooling(self):
        checkpoint = self.edited("roberta")
        tensors = load_file(checkpoint / "model.safetensors")
        old = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}
        renamed = {re.sub(r"LayerNorm\.\w+", lambda x: old[x[0]], k): x for k, x in tensors.items()}
        save_file(renamed, checkpoint / "model.safetensors")
        kinds = {"Transformer": "", "Pooling": "pooling"}
        modules = [
            {"type": f"sentence_transformers.models.{k}", "path": x} for k, x in kinds.items()
        ]
        (checkpoint / "modules.json").write_text(json.dumps(modules))
        (checkpoint / "pooling").mkdir()
        flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
        (checkpoint / "pooling/config.json").write_text(json.dumps(flags))
        model = models.load(checkpoint)
        ids = np.float32([model.text_encoder().encode(TEXTS)[1].ids])
        self.check(
            model.text_embedder(),
            {"input_ids": ids},
            {"mean": expected("roberta")["embeddings"][1:2]},
        )
        self.assertEqual(model.text_embedder().net.layer[-1].bottom, ["cls", "mean"])


class RefusalTest(ScriptTest):
    def check(self, message, checkpoint, *flags):
        self.command_refused(message, "net", "--model", checkpoint, "--output=net.prototxt", *flags)
        self.assertFalse((self.folder / "net.prototxt").exists())

    def test_an_edited_net_is_kept(self):
        (self.folder / "mine").write_text("edited")
        self.command_refused("mine exists", "net", "--model", FIXTURES / "gpt2", "--output=mine")
        self.assertEqual((self.folder / "mine").read_text(), "edited")

    def test_unsupported_settings_are_named(self):
        for fixture, name, value in [
            ("gpt2", "model_type", "mamba"),
            ("gpt2", "architectures", ["GPT2ForSequenceClassification"]),
            ("gpt2", "scale_attn_weights", False),
            ("gpt2", "scale_attn_by_inverse_layer_idx", True),
            ("gpt2", "add_cross_attention", True),
            ("gpt2", "quantization_config", {"bits": 4}),
            ("gpt2", "n_head", "two"),
            ("vit_bare", "hidden_act", "mish"),
            ("vit_bare", "pruned_heads", {"0": [1]}),
            ("vit_bare", "image_size", [1, 2, 3]),
            ("vit_classifier", "image_size", 16),
            ("vit_classifier", "num_channels", 1),
            ("resnet", "hidden_act", "gelu"),
            ("dinov2", "use_swiglu_ffn", True),
            ("bert", "position_embedding_type", "relative_key"),
            ("roberta", "is_decoder", True),
        ]:
            with self.subTest(name):
                message = re.escape(f'config.json: "{name}" is {json.dumps(value)}.')
                self.check(message, self.edited(fixture, **{name: value}))

    def test_unsupported_resampling(self):
        self.check(
            '"resample" is 1', self.edited("vit_classifier", "preprocessor_config.json", resample=1)
        )

    def test_unsupported_preprocessing_and_pooling(self):
        processor = "preprocessor_config.json"
        for fixture, file, name, value in [
            ("dinov2", processor, "do_resize", False),
            ("dinov2", processor, "crop_size", 20),
            ("dinov2", processor, "image_processor_type", "DonutImageProcessor"),
            ("bert", "1_Pooling/config.json", "pooling_mode", "median"),
            ("bert", "1_Pooling/config.json", "include_prompt", False),
            ("bert", "2_Dense/config.json", "activation_function", "torch.nn.Mish"),
            ("bert", "config_sentence_transformers.json", "truncate_dim", 4),
        ]:
            with self.subTest(name):
                self.check(f'{file}: "{name}" is', self.edited(fixture, file, **{name: value}))
        self.check(
            '"crop_mode" is', self.edited("timm_resnet", pretrained_cfg={"crop_mode": "border"})
        )

    def test_layer_counts_that_the_weights_do_not_have(self):
        self.check('no tensor "transformer.h.3.ln_1.weight"', self.edited("gpt2", n_layer=4))
        self.check("more blocks than the 2", self.edited("gpt2", n_layer=2))

    def test_nets_that_the_model_does_not_have(self):
        self.check("--task image_embedder or --task text_embedder", FIXTURES / "clip")
        self.check("cannot predict tokens", FIXTURES / "vit_bare", "--task=language_model")
        self.check("has no classifier", FIXTURES / "dinov2", "--task=classifier")
        with self.assertRaisesRegex(lockstep.Error, "takes 1 to 16 tokens, not 17"):
            models.load(FIXTURES / "gpt2").language_model(17)

    def test_missing_and_damaged_files(self):
        checkpoint = self.edited("gpt2")
        self.check("is not a folder", self.folder / "absent")
        self.check("is not a folder", checkpoint / "config.json")
        (checkpoint / "model.safetensors").write_text("version https://git-lfs")
        self.check("model.safetensors is missing or damaged", checkpoint)
        (checkpoint / "model.safetensors").unlink()
        self.check("call save_pretrained", checkpoint)
        (checkpoint / "config.json").write_text("{")
        self.check("config.json is no JSON object", checkpoint)


class TrainingTest(ScriptTest):
    def losses(self, ranks, dropout=0):
        (self.folder / "list.txt").write_text(f"{FIXTURES}/gpt2/text.h5\n")
        net = self.script(
            "transformers/net.py", FIXTURES / "gpt2", "list.txt", "--dropout", dropout
        )
        (self.folder / "net.prototxt").write_text(net)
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
        alone = self.losses(1, 0.2)
        self.assertGreater(np.abs(alone - plain).max(), 0.01)
        self.assert_close(self.losses(2, 0.2), alone, 5e-5)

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
