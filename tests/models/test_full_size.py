"""Models of the real size match `transformers`, and are the same in stages.

These download 2 GB, so they run only with LOCKSTEP_FULL_SIZE=1. LOCKSTEP_CLIP may name a
checkpoint of CLIP, which otherwise has the size of ViT-B/32 and random weights.
"""

import importlib.util
import json
import os
import shutil
import sys
import unittest

import lockstep
import numpy as np
from lockstep import models
from PIL import Image
from safetensors.numpy import load_file
from support import CHATS, FIXTURES, SOURCE, TEXTS, ScriptTest, labelled_photos, photos

IS_WANTED = os.environ.get("LOCKSTEP_FULL_SIZE") == "1"
PEERS = "timm", "sentence_transformers", "peft"
CAN_RUN = IS_WANTED and all(map(importlib.util.find_spec, PEERS))
if CAN_RUN:
    sys.path.insert(0, str(SOURCE / "benchmarks"))
    import peft
    import timm
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer

    from model_files import ModelFiles, random_images

TEXT = "The quick brown fox jumps over the lazy dog, and the dog does not even look up at it."
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def folder_of(name):
    return models.load(name).checkpoint.weight_files[0].parent


def summed_loss(logits, labels):
    """In FP32, PyTorch's softmax of 49,152 classes is off by 1e-5, which Adam amplifies."""
    return torch.nn.functional.cross_entropy(logits[:-1].double(), labels[1:], reduction="sum")


def tokenizer_in(folder):
    return models.load(folder).checkpoint.tokenizer()


@unittest.skipUnless(
    CAN_RUN, "SKIPPED: needs LOCKSTEP_FULL_SIZE=1, and benchmarks/requirements.txt"
)
class PeerTest(ScriptTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(torch.set_grad_enabled, torch.is_grad_enabled())
        torch.set_grad_enabled(False)

    def compare(self, label, actual, wanted, tolerance):
        difference = np.abs(actual - wanted).max()
        print(f"\n{label}: differs by {difference:.1e} in values up to {np.abs(wanted).max():.3g}")
        self.assert_close(actual, wanted, tolerance)


class NetTest(PeerTest):
    def write_net(self, folder, task):
        getattr(models.load(folder), task)().write(self.folder / "net.prototxt")
        return self.folder / "net.prototxt"

    def check(self, folder, task, inputs, wanted):
        model = lockstep.Model(self.write_net(folder, task), folder)
        arrays = {name: tensor.float().numpy() for name, tensor in inputs.items()}
        ((name, actual),) = lockstep.Session(model).run(arrays).items()
        self.compare(name, actual, wanted.numpy(), 1e-3)

    def check_stages(self, net, weights, inputs, tied_bytes=0):
        model = lockstep.Model(net, weights)
        whole = model.weight_bytes
        session = lockstep.Session(model)
        ((source, samples),), (result,) = inputs.items(), model.outputs
        wanted = np.concatenate([session.run({source: row[None]})[result] for row in samples])
        for count in (2, 3):
            pipeline = lockstep.Pipeline(net, weights, devices=[None] * count)
            loaded = [stage.weight_bytes for stage in pipeline.stages]
            self.compare(f"{count} stages", pipeline.run(inputs)[result], wanted, 1e-4)
            after = [stage.weight_bytes for stage in pipeline.stages]
            print(f"weight_bytes {loaded}, after a run {after}; unsplit {whole}")
            self.assertEqual(sum(loaded), whole + tied_bytes)
            self.assertLess(max(loaded), whole)

    def gpt2_inputs(self):
        folder = folder_of("openai-community/gpt2")
        ids = tokenizer_in(folder).encode(TEXT).ids
        return folder, torch.tensor([ids, ids[::-1]])

    def test_published_vit(self):
        folder = folder_of("google/vit-base-patch16-224")
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        inputs = processor(photos()[:2], return_tensors="pt")
        model = transformers.ViTForImageClassification.from_pretrained(folder)
        self.check(folder, "classifier", inputs, model(**inputs).logits)

    def test_published_gpt2(self):
        folder, ids = self.gpt2_inputs()
        model = transformers.GPT2LMHeadModel.from_pretrained(folder)
        self.check(folder, "language_model", {"input_ids": ids}, model(ids).logits)

    def test_published_smollm2(self):
        folder = folder_of(SMOLLM2)
        ids = torch.tensor([tokenizer_in(folder).encode(TEXT * 12).ids])
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.check(folder, "language_model", {"input_ids": ids}, model(ids).logits)

    def test_clip(self):
        if name := os.environ.get("LOCKSTEP_CLIP"):
            folder = folder_of(name)
            model = transformers.CLIPModel.from_pretrained(folder, dtype=torch.float32)
        else:
            torch.manual_seed(1)
            folder, model = self.folder, transformers.CLIPModel(transformers.CLIPConfig()).eval()
            model.save_pretrained(folder, max_shard_size="200MB")
        images = torch.randn(2, 3, *[model.config.vision_config.image_size] * 2)
        wanted = model.visual_projection(model.vision_model(images).pooler_output)
        self.check(folder, "image_embedder", {"pixel_values": images}, wanted)
        ids = torch.randint(49406, (2, 77))
        ids[0, 9:] = ids[1, -1] = 49407
        wanted = model.text_projection(model.text_model(ids).pooler_output)
        self.check(folder, "text_embedder", {"input_ids": ids}, wanted)

    def test_published_gpt2_in_stages(self):
        folder, ids = self.gpt2_inputs()
        self.check_stages(
            self.write_net(folder, "language_model"),
            folder,
            {"input_ids": ids.numpy()},
            50257 * 768 * 4,
        )

    def test_resnet50_in_stages(self):
        files = ModelFiles("resnet50", self.folder)
        self.check_stages(files.prototxt(), files.weights(), {"data": random_images(3)})


class GenerationTest(PeerTest):
    def check(self, name, prompts, **settings):
        """The answers may part at a token whose logit is within 1e-3 of the largest."""
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        generator, settings = lockstep.Generator(name), settings | {"max_new_tokens": 64}
        for prompt, answer in zip(prompts, generator.generate(prompts, **settings)):
            if isinstance(prompt, str):
                inputs = tokenizer(prompt, return_tensors="pt")
            else:
                inputs = tokenizer.apply_chat_template(
                    prompt, add_generation_prompt=True, return_tensors="pt"
                )
            output = model.generate(
                **inputs, **settings, output_scores=True, return_dict_in_generate=True
            )
            wanted = output.sequences[0, inputs.input_ids.shape[1] :].tolist()
            tokens = answer.token_ids + [tokenizer.eos_token_id] * (answer.finish_reason == "stop")
            print(f"\n{name}: {len(tokens)} tokens, {'the same' if tokens == wanted else 'others'}")
            if tokens == wanted:
                self.assertEqual(answer.text, tokenizer.decode(wanted, skip_special_tokens=True))
            else:
                first = next(i for i, token in enumerate(wanted) if token != tokens[i])
                scores = output.scores[first][0]
                self.assertLess(scores.max() - scores[tokens[first]], 1e-3)
        self.assertEqual("".join(generator.stream(prompt, **settings)), answer.text)

    def test_smollm2(self):
        chat = [{"role": "user", "content": "Name a blue bird."}]
        self.check(SMOLLM2, ["The capital of France is", TEXT * 30, chat, "é 漢字 🙂 " * 3])

    def test_gpt2(self):
        self.check("openai-community/gpt2", [TEXT, "The sea is"])

    def test_gpt2_with_a_repetition_penalty(self):
        self.check("openai-community/gpt2", [TEXT], repetition_penalty=1.3)


class CommandTest(PeerTest):
    def setUp(self):
        super().setUp()
        for number, (photo, label) in enumerate(labelled_photos(4)):
            (self.folder / f"photos/{label}").mkdir(parents=True, exist_ok=True)
            size = 240 + 31 * number, 400 - 7 * number
            photo.resize(size, Image.BICUBIC).save(self.folder / f"photos/{label}/{number:02}.jpg")
        self.images = [Image.open(path).copy() for path in sorted(self.folder.glob("photos/*/*"))]

    def logits(self, folder):
        """Fails unless the model's library finds each of its tensors, and no other."""
        if "architecture" in models.load(folder).config.values:
            model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
            self.assertEqual(set(load_file(folder / "model.safetensors")), set(model.state_dict()))
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            return model(torch.stack(list(map(transform, self.images)))).numpy()
        model, misfits = transformers.AutoModelForImageClassification.from_pretrained(
            folder, output_loading_info=True
        )
        self.assertFalse(any(misfits.values()), misfits)
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        return model(**processor(self.images, return_tensors="pt")).logits.numpy()

    def test_fine_tuned_models_go_back_to_their_libraries(self):
        frozen_parts = {
            "timm/resnet18.a1_in1k": "layer1.",
            "timm/efficientnet_b0.ra_in1k": "blocks.1.",
            "microsoft/resnet-50": "stages.0.",
            "google/vit-base-patch16-224": "layer.0.",
            "facebook/dinov2-small": "layer.0.",
            FIXTURES / "clip": "layers.0.",
        }
        for number, (name, part) in enumerate(frozen_parts.items()):
            if name == FIXTURES / "clip":  # For its 12 pixels, a JPEG is decoded at a lower scale.
                for image, path in zip(self.images, sorted(self.folder.glob("photos/*/*"))):
                    image.save(path.rename(path.with_suffix(".png")))
            with self.subTest(name):
                run, flags = self.folder / f"run{number}", ["--steps=3", "--batch_size=4"]
                flags += ["--data=photos", f"--freeze=*{part}*"]
                self.in_process("finetune", "--model", name, "--output", run, *flags)
                flags = ["--input=photos", f"--output=scores{number}"]
                self.in_process("predict", "--model", run / "model", *flags)
                self.compare(
                    name, self.rows(f"scores{number}/scores"), self.logits(run / "model"), 1e-4
                )

                source = models.load(name).checkpoint.tensors()
                for key, tensor in load_file(run / "model/model.safetensors").items():
                    before = source.get(key, source.get(key.removeprefix("dinov2.")))
                    if part in key or key.endswith("running_mean"):
                        self.assertEqual(tensor.tobytes() == before.tobytes(), part in key, key)

    def expect_cosine(self, label, wanted, least):
        pair = [x.astype(float) for x in (self.rows("out/embeddings"), wanted)]
        ours, theirs = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in pair)
        cosine = (ours * theirs).sum(1).min()
        print(f"\n{label}: the least cosine is 1 - {1 - cosine:.1e}")
        self.assertGreater(cosine, least)
        shutil.rmtree(self.folder / "out")

    def test_image_embeddings(self):
        name = "facebook/dinov2-small"
        self.in_process("embed", "--model", name, "--input=photos", "--output=out")
        inputs = transformers.AutoImageProcessor.from_pretrained(name)(
            self.images, return_tensors="pt"
        )
        pooled = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output
        self.expect_cosine(name, pooled.numpy(), 0.99999)

    def test_text_embeddings(self):
        texts = [*TEXTS, "é 漢字 🙂", *(TEXT * count for count in (1, 5, 40))]
        (self.folder / "texts.txt").write_text("\n".join(texts))
        for name in (
            "sentence-transformers/all-MiniLM-L6-v2",
            "google-bert/bert-base-uncased",
            "FacebookAI/roberta-base",
        ):
            self.in_process("embed", "--model", name, "--input=texts.txt", "--output=out")
            self.expect_cosine(name, SentenceTransformer(name).encode(texts), 0.99999)


class LoraTest(PeerTest):
    def compare_relatively(self, label, actual, wanted, tolerance):
        print(f"\n{label}: differ by {(np.abs(actual - wanted) / (1 + np.abs(wanted))).max():.1e}")
        self.assert_near(actual, wanted, tolerance)

    def base(self):
        return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)

    def train(self, model, steps):
        """Each step takes all of the CHATS. Returns the losses."""
        tokenizer, examples = transformers.AutoTokenizer.from_pretrained(SMOLLM2), []
        for chat in CHATS:
            ids = torch.tensor([tokenizer.apply_chat_template(chat, return_dict=False)])
            labels = torch.full_like(ids, -100)
            for turn in range(1, len(chat), 2):
                first, end = (
                    len(tokenizer.apply_chat_template(chat[:count], return_dict=False, **prompt))
                    for count, prompt in ((turn, {"add_generation_prompt": True}), (turn + 1, {}))
                )
                labels[0, first : end - 1] = ids[0, first : end - 1]  # A newline follows the end.
            examples.append((ids, labels))
        trained = [x for x in model.parameters() if x.requires_grad]
        optimizer, losses = torch.optim.AdamW(trained, lr=2e-4, weight_decay=0), []
        scored = sum((labels != -100).sum() for _, labels in examples)
        for _ in range(steps):
            with torch.enable_grad():
                loss = sum(summed_loss(model(x).logits[0], y[0]) for x, y in examples) / scored
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return np.array(losses)

    def test_an_adapter_comes_from_peft_and_goes_back(self):
        torch.manual_seed(1)
        config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
        theirs = peft.get_peft_model(self.base(), config)
        theirs.save_pretrained(self.folder / "first")
        lines = (json.dumps({"messages": chat}) + "\n" for chat in CHATS)
        (self.folder / "chats.jsonl").write_text("".join(lines))
        flags = ["--data=chats.jsonl", "--adapter=first", "--output=run", "--eval_data=none"]
        flags += ["--steps=10", f"--batch_size={len(CHATS)}", "--schedule=constant"]
        flags += ["--warmup_steps=0", "--weight_decay=0"]
        self.in_process("finetune", "--model", SMOLLM2, *flags)

        logged = self.lines("run/metrics.jsonl")
        losses = np.array([x["train/loss"] for x in logged if "train/loss" in x])
        self.compare_relatively("losses", losses, self.train(theirs, 10), 1e-4)
        ours = peft.AutoPeftModelForCausalLM.from_pretrained(
            self.folder / "run/adapter", dtype=torch.float32
        )
        ids = torch.tensor([tokenizer_in(folder_of(SMOLLM2)).encode(TEXT).ids])
        self.compare_relatively(
            "logits", ours(ids).logits.numpy(), theirs(ids).logits.numpy(), 2e-4
        )
