"""Writes fixtures/: tiny random checkpoints, each with what `transformers` computes from it.

It needs torch, transformers, pillow and h5py. The tests that read the fixtures do not.
"""

import json
import shutil
import sys

import h5py
import numpy as np
import torch
import transformers
from support import FIXTURES, PROMPTS, QUERY, photos
from tokenizers import Tokenizer, models, pre_tokenizers, processors

TEXT = "a the of on cat dog red green blue photo sits runs mat sky sea tree big small and is"
WORDS = TEXT.split()
START, END = len(WORDS), len(WORDS) + 1
VOCABULARY = [*WORDS, "<start>", "<end>", "?"]  # The end does not have the largest id.
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
GPT2 = {
    "vocab_size": len(VOCABULARY),
    "n_positions": 16,
    "n_embd": 16,
    "n_head": 2,
    "bos_token_id": START,
    "eos_token_id": END,
}


def randomized(model):
    """Biases and norms too, and large enough that the forms of GELU differ."""
    for name, parameter in model.named_parameters():
        is_scale = parameter.dim() == 1 and name.endswith("weight")
        parameter.data.normal_(1 if is_scale else 0, 0.3)
    return model.eval()


def tokenizer():
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(VOCABULARY)}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.add_special_tokens(["<start>", "<end>"])
    return words


def save(name, model, arrays, **options):
    model.save_pretrained(FIXTURES / name, **options)
    (FIXTURES / name / "generation_config.json").unlink(missing_ok=True)
    arrays = {key: torch.as_tensor(value).detach().numpy() for key, value in arrays.items()}
    np.savez(FIXTURES / name / "expected.npz", **arrays)


def vit_classifier():
    config = transformers.ViTConfig(**TOWER, image_size=12, patch_size=4, num_labels=5)
    model = randomized(transformers.ViTForImageClassification(config))
    processor = transformers.ViTImageProcessor(size={"height": 12, "width": 12})
    images = processor(photos(), return_tensors="pt").pixel_values
    save("vit_classifier", model, {"pixel_values": images, "logits": model(images).logits})
    processor.save_pretrained(FIXTURES / "vit_classifier")


def vit_bare():
    """Has few of the defaults, and weights of 16 bits."""
    config = transformers.ViTConfig(
        **TOWER,
        image_size=[8, 18],
        patch_size=[4, 6],
        num_channels=1,
        qkv_bias=False,
        hidden_act="silu",
        layer_norm_eps=0.01,
        pooler_output_size=6,
    )
    model = randomized(transformers.ViTModel(config)).bfloat16().float()
    images = torch.randn(2, 1, 8, 18)
    with torch.no_grad():
        arrays = {"pixel_values": images, **model(images)}
    save("vit_bare", model.bfloat16(), arrays)


def clip():
    text = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 10}
    config = transformers.CLIPConfig(
        text_config={**TOWER, **text, "bos_token_id": START, "eos_token_id": END},
        vision_config={**TOWER, "image_size": 12, "patch_size": 4},
        projection_dim=8,
    )
    model = randomized(transformers.CLIPModel(config))
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 12}, crop_size=12)
    words = tokenizer()
    words.post_processor = processors.TemplateProcessing(
        "<start> $A <end>", special_tokens=[("<start>", START), ("<end>", END)]
    )
    words.enable_padding(pad_id=END, length=10)
    texts = [QUERY, "the zebra sits", "a big dog runs on the green mat"]
    ids = torch.tensor([encoding.ids for encoding in words.encode_batch(texts)])
    images = processor(photos(), return_tensors="pt").pixel_values
    arrays = {
        "pixel_values": images,
        "image_embeds": model.visual_projection(model.vision_model(images).pooler_output),
        "input_ids": ids,
        "text_embeds": model.text_projection(model.text_model(ids).pooler_output),
    }
    model.text_model.eos_token_id = 2
    arrays["old_text_embeds"] = model.text_projection(model.text_model(ids).pooler_output)
    save("clip", model, arrays, max_shard_size="16KB")
    processor.save_pretrained(FIXTURES / "clip")
    words.save(str(FIXTURES / "clip/tokenizer.json"), pretty=False)


def training_losses(model, ids):
    """Takes ten steps of examples/transformers/solver.prototxt, at a higher and fixed rate."""
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, (0.9, 0.95), weight_decay=0.01)
    losses = []
    for batch in ids.chunk(10):
        logits = model.train()(batch[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return losses


def gpt2():
    config = transformers.GPT2Config(**GPT2, n_layer=3, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    model = randomized(transformers.GPT2LMHeadModel(config))
    ids = torch.randint(len(VOCABULARY), (5, 11))
    save("gpt2", model, {"input_ids": ids, "logits": model(ids).logits})
    words = tokenizer()
    words.save(str(FIXTURES / "gpt2/tokenizer.json"), pretty=False)
    prompts = [torch.tensor([words.encode(prompt).ids or [START]]) for prompt in PROMPTS]
    texts = [words.decode(model.generate(ids, max_new_tokens=8)[0].tolist()) for ids in prompts]

    # Runs that count upwards are something to learn.
    ids = (torch.randint(len(WORDS), (80, 1)) + torch.arange(9)) % len(WORDS)
    with h5py.File(FIXTURES / "gpt2/text.h5", "w") as file:
        file["input_ids"], file["next_ids"] = ids[:, :-1].int().numpy(), ids[:, 1:].int().numpy()
    expected = {"texts": texts, "losses": training_losses(model, ids)}
    (FIXTURES / "gpt2/expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def gpt2_untied():
    config = transformers.GPT2Config(
        **GPT2, n_layer=1, n_inner=20, activation_function="relu", tie_word_embeddings=False
    )
    model = randomized(transformers.GPT2LMHeadModel(config))
    ids = torch.randint(len(VOCABULARY), (2, 16))
    save("gpt2_untied", model, {"input_ids": ids, "logits": model(ids).logits})


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(__doc__)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    for make in (vit_classifier, vit_bare, clip, gpt2, gpt2_untied):
        torch.manual_seed(1)
        make()
