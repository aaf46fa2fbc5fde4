"""Models of the real size match `transformers`, and are the same in stages.

These download 900 MB, so they run only with LOCKSTEP_FULL_SIZE=1. LOCKSTEP_CLIP may name a
checkpoint of CLIP, which otherwise has the size of ViT-B/32 and random weights.
"""

import importlib.util
import os
import sys
import unittest

import lockstep
import numpy as np
from support import SOURCE, ScriptTest, photos

IS_WANTED = os.environ.get("LOCKSTEP_FULL_SIZE") == "1"
CAN_RUN = IS_WANTED and all(map(importlib.util.find_spec, ["torch", "transformers"]))
if CAN_RUN:
    sys.path.insert(0, str(SOURCE / "benchmarks"))
    import torch
    import transformers
    from checkpoint import folder_of, tokenizer_in

    from model_files import ModelFiles, random_images

TEXT = "The quick brown fox jumps over the lazy dog, and the dog does not even look up at it."


@unittest.skipUnless(CAN_RUN, "SKIPPED: needs LOCKSTEP_FULL_SIZE=1, torch and transformers")
class FullSizeTest(ScriptTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(torch.set_grad_enabled, torch.is_grad_enabled())
        torch.set_grad_enabled(False)

    def compare(self, label, actual, wanted, tolerance):
        difference = np.abs(actual - wanted).max()
        print(f"\n{label}: differs by {difference:.1e} in values up to {np.abs(wanted).max():.3g}")
        self.assert_close(actual, wanted, tolerance)

    def check(self, folder, flags, inputs, wanted):
        model = lockstep.Model(self.write_net(folder, *flags), folder)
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
        self.check(folder, [], inputs, model(**inputs).logits)

    def test_published_gpt2(self):
        folder, ids = self.gpt2_inputs()
        model = transformers.GPT2LMHeadModel.from_pretrained(folder)
        self.check(folder, [], {"input_ids": ids}, model(ids).logits)

        ids = model.generate(ids[:1, :6], max_new_tokens=5, do_sample=False)[0].tolist()
        prompt, text = map(tokenizer_in(folder).decode, (ids[:6], ids))
        self.assertEqual(
            self.script("pipeline_gpt2/generate.py", prompt, "--new_tokens=5"), text + "\n"
        )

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
        self.check(folder, ["--tower", "image"], {"pixel_values": images}, wanted)
        ids = torch.randint(49406, (2, 77))
        ids[0, 9:] = ids[1, -1] = 49407
        wanted = model.text_projection(model.text_model(ids).pooler_output)
        self.check(folder, ["--tower", "text"], {"input_ids": ids}, wanted)

    def test_published_gpt2_in_stages(self):
        folder, ids = self.gpt2_inputs()
        self.check_stages(
            self.write_net(folder), folder, {"input_ids": ids.numpy()}, 50257 * 768 * 4
        )

    def test_resnet50_in_stages(self):
        files = ModelFiles("resnet50", self.folder)
        self.check_stages(files.prototxt(), files.weights(), {"data": random_images(3)})
