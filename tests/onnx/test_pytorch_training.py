"""One step of SGD gives what PyTorch's gives. LOCKSTEP_LARGE_MODELS=1 asks for these tests."""

import copy
import os
import re
import unittest
import warnings
from pathlib import Path

from support import ConversionTest, import_model, normal, np

if not os.environ.get("LOCKSTEP_LARGE_MODELS"):
    raise unittest.SkipTest("SKIPPED: LOCKSTEP_LARGE_MODELS is not set")
try:
    import timm
    import torch
    import torchvision
    import transformers
    from torch import nn
except ModuleNotFoundError as error:
    raise unittest.SkipTest(f"SKIPPED: {error}") from error

AS_THE_MANUAL_SAYS = {
    "dynamo": {"optimize": False, "verbose": False},
    "torchscript": {
        "dynamo": False,
        "do_constant_folding": False,
        "training": torch.onnx.TrainingMode.PRESERVE,
    },
}
BY_DEFAULT = {"dynamo": {"verbose": False}, "torchscript": {"dynamo": False}}
IMAGES = normal(3, 3, 32, 32)
TOKENS = np.int64(abs(normal(3, 6)) * 3) % 7


class LanguageModel(nn.Module):
    """Its head is its embedding, its mask is a buffer, and its layers start as clones."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(7, 8), nn.Embedding(10, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(8, 7, bias=False)
        self.head.weight = self.words.weight
        self.register_buffer("mask", torch.full((6, 6), -torch.inf).triu(1))

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(6))
        return self.head(self.encoder(x, self.mask, is_causal=False))


class TiedHead(nn.Module):
    """It applies one layer twice, and its two norms start equal."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(7, 8)
        self.twice = nn.Linear(8, 8)
        self.norms = nn.ModuleList([nn.LayerNorm(8), nn.LayerNorm(8)])
        self.head = nn.Linear(8, 7)
        self.head.weight = self.words.weight

    def forward(self, ids):
        x = self.norms[0](self.twice(self.words(ids)).tanh())
        return self.head(self.norms[1](self.twice(x)))


class Reparametrized(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3, 4))
        self.standardized = timm.layers.StdConv2d(4, 4, 3)
        self.norm = nn.GroupNorm(2, 4)
        self.fc = nn.Linear(4, 5, bias=False)
        self.down, self.up = nn.Parameter(torch.randn(2, 4)), nn.Parameter(torch.randn(5, 2))
        self.logit_scale = nn.Parameter(torch.tensor(0.3))

    def forward(self, x):
        x = self.norm(self.standardized(self.conv(x))).tanh().mean((2, 3))
        return x @ (self.fc.weight + self.up @ self.down).T * self.logit_scale.exp()


class StopsGradients(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.fc = nn.Embedding(7, 4, padding_idx=0), nn.Linear(4, 4)

    def forward(self, ids):
        x = self.fc(self.words(ids))
        return x * x.detach().sigmoid()


class HiddenStates(nn.Module):
    """One layer of a Hugging Face model, without dropout."""

    def __init__(self, kind, attention):
        super().__init__()
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.AutoConfig.for_model(kind, vocab_size=7, use_cache=False, **sizes)
        config.update({name: 0.0 for name in config.to_dict() if name.endswith(("drop", "_prob"))})
        config.update({"intermediate_size": 16, "pad_token_id": None})
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

    def forward(self, ids):
        return self.model(ids).last_hidden_state


def resnet(norm=nn.BatchNorm2d):
    block, shortcut = torchvision.models.resnet.BasicBlock, nn.Conv2d(4, 6, 1, 2, bias=False)
    model = nn.Sequential(
        *[nn.Conv2d(3, 4, 3, 2, bias=False), norm(4), nn.ReLU(), block(4, 4, norm_layer=norm)],
        block(4, 6, 2, nn.Sequential(shortcut, norm(6)), norm_layer=norm),
        *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 5)],
    )
    for name, buffer in model.named_buffers():
        if buffer.is_floating_point():
            buffer.uniform_(*((0.5, 1) if name.endswith(("var", "weight")) else (-0.2, 0.2)))
    return model


def shaken(model):
    """Fresh transformers give nearly the same output for any image."""
    for weights in model.parameters():
        weights.data += torch.randn_like(weights) / 3
    return model


def export(model, x, options):
    is_dynamo = options.get("dynamo", True)
    free = {"dynamic_shapes": [{0: "batch"}]} if is_dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    names = {"input_names": ["x"], "output_names": ["y"]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (torch.tensor(x),), "net.onnx", **names, **free, **options)


class PyTorchTrainingTest(ConversionTest):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def compare(self, model, x, rate, ways=AS_THE_MANUAL_SAYS):
        """The step, and the choice of a sample, must move y by a hundred times the tolerance."""
        for name, options in ways.items():
            with self.subTest(name):
                source, batch = copy.deepcopy(model), torch.tensor(x)
                export(source, x, options)  # Tracing moves the statistics of batch norms.
                before = copy.deepcopy(source).eval()(batch).detach().numpy()
                source(batch).square().sum().backward()
                torch.optim.SGD(source.parameters(), rate).step()
                y = source.eval()(batch).detach().numpy()
                self.assertGreater(min(abs(y - before).max(), abs(y[0] - y[1]).max()), 1e-2)
                self.assert_same({"y": self.step_imported({"x": x}, rate)}, {"y": y})

    def test_a_resnet_with_one_norm_in_eval_mode(self):
        model = resnet()
        model[1].eval()
        self.compare(model, IMAGES, 0.02)

    def test_a_resnet_with_frozen_norms(self):
        model = resnet(torchvision.ops.FrozenBatchNorm2d)
        self.compare(model, IMAGES * 4, 0.01)
        self.compare(model, IMAGES * 4, 0.01, BY_DEFAULT)

    def test_a_language_model(self):
        self.compare(LanguageModel(), TOKENS, 1e-4)

    def test_a_tied_head_that_the_exporters_have_folded(self):
        self.compare(TiedHead(), TOKENS, 1e-3, BY_DEFAULT)

    def compare_attention(self, model, x, rate, exporters=tuple(AS_THE_MANUAL_SAYS)):
        """No layer that moves elements may lie between the attention and the products around it."""
        for name in exporters:
            self.compare(model, x, rate, {name: AS_THE_MANUAL_SAYS[name]})
            kinds = re.findall(r'^  type: "(\w+)"', Path("imported.prototxt").read_text(), re.M)
            computing = " ".join(kind for kind in kinds if kind != "Reshape")
            self.assertIn("InnerProduct Attention InnerProduct", computing, name)

    def test_a_vision_transformer_of_timm(self):
        sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 12, "num_heads": 2, "depth": 1}
        model = shaken(timm.models.VisionTransformer(num_classes=5, **sizes))
        for model.blocks[0].attn.fused_attn in (True, False):
            self.compare_attention(model, IMAGES, 0.02)

    def test_a_vision_transformer_of_torchvision(self):
        sizes = {"num_layers": 1, "num_heads": 2, "hidden_dim": 12, "mlp_dim": 16}
        model = torchvision.models.VisionTransformer(32, 8, num_classes=5, **sizes)
        self.compare_attention(shaken(model), IMAGES, 0.02)

    def test_bert(self):
        for attention in ("eager", "sdpa"):
            self.compare_attention(shaken(HiddenStates("bert", attention)), TOKENS, 1e-3)

    def test_gpt2(self):
        """TorchScript's exporter lacks an operator of its mask."""
        for attention in ("eager", "sdpa"):
            model = shaken(HiddenStates("gpt2", attention))
            self.compare_attention(model, TOKENS, 1e-3, ["dynamo"])

    def test_a_swin_transformer(self):
        sizes = {"img_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4}
        for version in (timm.models.SwinTransformer, timm.models.SwinTransformerV2):
            self.compare(shaken(version(num_classes=5, drop_path_rate=0, **sizes)), IMAGES, 0.02)

    def test_weights_that_are_computed_from_others(self):
        self.compare(Reparametrized(), IMAGES, 0.05)

    def test_detach_and_a_padding_index(self):
        self.compare(StopsGradients(), TOKENS, 0.02, {"dynamo": AS_THE_MANUAL_SAYS["dynamo"]})

    def test_dropout_is_kept(self):
        attention = nn.TransformerEncoderLayer(8, 2, 16, 0.25, batch_first=True)
        for name, options in AS_THE_MANUAL_SAYS.items():
            with self.subTest(name):
                export(nn.Sequential(attention).train(), normal(3, 6, 8), options)
                import_model("net.onnx", "imported")
                self.assertEqual(Path("imported.prototxt").read_text().count("ratio: 0.25"), 4)
