"""Writes fixtures/: tiny random checkpoints, each with what its library computes from it.

It needs h5py and benchmarks/requirements.txt. The tests that read the fixtures do not.
"""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import peft
import safetensors.torch
import timm
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import (
    CHATS,
    CLASSES,
    DECODER_SETTINGS,
    FIXTURES,
    GENERATIONS,
    LONG_ANSWERS,
    QUERY,
    TEXTS,
    labelled_photos,
    photos,
)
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
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 1.5)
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
    tokenizer().save(str(FIXTURES / "gpt2/tokenizer.json"), pretty=False)

    # Runs that count upwards are something to learn.
    ids = (torch.randint(len(WORDS), (80, 1)) + torch.arange(9)) % len(WORDS)
    with h5py.File(FIXTURES / "gpt2/text.h5", "w") as file:
        file["input_ids"], file["next_ids"] = ids[:, :-1].int().numpy(), ids[:, 1:].int().numpy()
    expected = {"losses": training_losses(model, ids)}
    (FIXTURES / "gpt2/expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def gpt2_untied():
    config = transformers.GPT2Config(
        **GPT2, n_layer=1, n_inner=20, activation_function="relu", tie_word_embeddings=False
    )
    model = randomized(transformers.GPT2LMHeadModel(config))
    ids = torch.randint(len(VOCABULARY), (2, 16))
    save("gpt2_untied", model, {"input_ids": ids, "logits": model(ids).logits})


def gpt2_bare():
    """As on the hub, its tensors lack the prefix that its adapter's have."""
    folder, config = FIXTURES / "gpt2_bare", GPT2 | {"n_positions": 80, "n_layer": 2}
    randomized(transformers.GPT2Model(transformers.GPT2Config(**config))).save_pretrained(folder)
    config = peft.LoraConfig(
        r=2, target_modules="all-linear", init_lora_weights=False, fan_in_fan_out=True
    )
    save_adapter(peft.get_peft_model(in_fp32(folder), config), folder)


def resnet():
    config = transformers.ResNetConfig(
        embedding_size=4,
        hidden_sizes=[8, 12],
        depths=[2, 1],
        downsample_in_bottleneck=True,
        id2label=dict(enumerate(CLASSES)),
    )
    model = randomized(transformers.ResNetForImageClassification(config))
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 16}, crop_pct=0.8)
    images = processor(photos(), return_tensors="pt").pixel_values
    pooled = model.resnet(images).pooler_output.flatten(1)
    save("resnet", model, {"logits": model(images).logits, "embeddings": pooled})
    processor.save_pretrained(FIXTURES / "resnet")


def dinov2():
    """Its table has 5x5 positions, and its images 3x3 patches."""
    sizes = {**TOWER, "mlp_ratio": 1, "image_size": 20, "patch_size": 4, "drop_path_rate": 0.1}
    model = randomized(transformers.Dinov2Model(transformers.Dinov2Config(**sizes)))
    processor = transformers.BitImageProcessor(size={"shortest_edge": 14}, crop_size=12)
    images = processor(photos(), return_tensors="pt").pixel_values
    save("dinov2", model, {"embeddings": model(images).pooler_output})
    processor.save_pretrained(FIXTURES / "dinov2")
    classifier = transformers.Dinov2ForImageClassification(model.config)
    (FIXTURES / "dinov2/classifier_keys.txt").write_text("\n".join(saved_keys(classifier)))


def saved_keys(model):
    model.save_pretrained(FIXTURES / "scratch")
    keys = sorted(safetensors.torch.load_file(FIXTURES / "scratch/model.safetensors"))
    shutil.rmtree(FIXTURES / "scratch")
    return keys


def fine_tuned(model, transform):
    """Takes six steps of 8 as `lockstep finetune` does, without shuffling and augmenting."""
    images, labels = zip(*((transform(image), label) for image, label in labelled_photos()))
    batches = zip(torch.stack(images * 2).split(8), torch.tensor(labels * 2).split(8))
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, 0.5), (False, 0))
    ]
    optimizer, losses = torch.optim.AdamW(groups), []
    for step, (x, y) in enumerate(batches):
        for group in optimizer.param_groups:
            group["lr"] = 0.002 * min((step + 1) / 2, 1) * (1 + math.cos(math.pi * step / 6)) / 2
        optimizer.zero_grad()
        losses.append(torch.nn.functional.cross_entropy(model.train()(x), y))
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return torch.stack(losses)


def timm_model(name, architecture, **arguments):
    model = randomized(timm.create_model(architecture, num_classes=len(CLASSES), **arguments))
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 0.9}
    settings = {"model_config": {"label_names": CLASSES}, "model_args": arguments}
    timm.models.save_for_hf(model, FIXTURES / name, safe_serialization=True, **settings)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack(list(map(transform, photos())))
    arrays = {
        "logits": model(images),
        "embeddings": model.forward_head(model.forward_features(images), pre_logits=True),
        "losses": fine_tuned(model, transform),
        "tuned_logits": model.eval()(images),
    }
    np.savez(FIXTURES / name / "expected.npz", **{k: x.detach().numpy() for k, x in arrays.items()})


def timm_resnet():
    timm_model("timm_resnet", "resnet18", layers=[1, 2, 1, 1], channels=[4, 4, 6, 8])


def timm_efficientnet():
    """With its export for training, since the tests have no PyTorch to make that."""
    timm_model("timm_efficientnet", "test_efficientnet", channel_multiplier=0.1)
    folder = FIXTURES / "timm_efficientnet"
    program = [sys.executable, "-m", "lockstep.models.timm_export", "--side=32", "--training"]
    subprocess.run([*program, folder, folder / "export.onnx"], check=True)


def save_encoder(name, model):
    words = tokenizer()
    words.post_processor = processors.TemplateProcessing(
        "<start> $A <end>", special_tokens=[("<start>", START), ("<end>", END)]
    )
    words.add_special_tokens(["<pad>"])
    words.enable_truncation(4)  # The file's own limit does not count.
    model.save_pretrained(FIXTURES / name)
    options = {"tokenizer_object": words, "pad_token": "<pad>", "model_max_length": 12}
    transformers.PreTrainedTokenizerFast(**options).save_pretrained(FIXTURES / name)
    return SentenceTransformer(str(FIXTURES / name))


def bert():
    """With every kind of pooling, a prompt and the later modules."""
    config = transformers.BertConfig(**TOWER, vocab_size=25, max_position_embeddings=20)
    encoder = save_encoder("bert", randomized(transformers.BertModel(config)))[0]
    pooling = modules.Pooling(16, modules.Pooling.POOLING_MODES[::-1])
    chain = [encoder, pooling, modules.Dense(6 * 16, 7), modules.Normalize()]
    model = SentenceTransformer(modules=chain, prompts={"q": "sky "}, default_prompt_name="q")
    model.save(str(FIXTURES / "bert"), create_model_card=False)
    np.savez(FIXTURES / "bert/expected.npz", embeddings=model.encode(TEXTS))


def roberta():
    config = transformers.RobertaConfig(
        **TOWER, vocab_size=25, max_position_embeddings=36, pad_token_id=23, type_vocab_size=1
    )
    model = save_encoder("roberta", randomized(transformers.RobertaForMaskedLM(config)))
    np.savez(FIXTURES / "roberta/expected.npz", embeddings=model.encode(TEXTS))


CHAT_TEMPLATE = """{% for message in messages %}
<start> {{ {"user": "a", "assistant": "the"}[message.role] }} {{ message.content }} {{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<start> the{% endif %}"""
DECODER = TOWER | {
    "vocab_size": len(VOCABULARY),
    "max_position_embeddings": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "bos_token_id": START,
    "eos_token_id": END,
}
SOME_IDS = torch.arange(40).reshape(2, 20) ** 2 % len(VOCABULARY)


def in_fp32(folder, **config):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **config)


def save_adapter(model, base):
    model.peft_config["default"].base_model_name_or_path = base.name
    model.save_pretrained(base / "adapter", save_embedding_layers=False)
    (base / "adapter" / "README.md").unlink()


def decoder(config, dtype=torch.float32, more_arrays=dict):
    name = config.model_type
    model = randomized(transformers.AutoModelForCausalLM.from_config(config)).to(dtype)
    model.save_pretrained(FIXTURES / name)
    arrays = {"input_ids": SOME_IDS}
    for number, settings in enumerate(DECODER_SETTINGS[name]):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(shutil.copytree(FIXTURES / name, folder, dirs_exist_ok=True), "config.json")
            file.write_text(json.dumps(json.loads(file.read_text()) | settings))
            arrays[f"logits_{number}"] = in_fp32(folder)(SOME_IDS).logits
    save(name, model, arrays | more_arrays())


def chat_losses(model):
    """Takes ten steps of 4 of the CHATS, in their order."""
    words, examples = tokenizer(), []
    for chat in CHATS:
        ids, labels = [], []
        for message in chat:
            is_answer = message["role"] == "assistant"
            own = words.encode(
                f"<start> {'the' if is_answer else 'a'} {message['content']} <end>"
            ).ids
            ids += own
            labels += [-100] * 2 + own[2:] if is_answer else [-100] * len(own)
        examples.append((torch.tensor([ids]), torch.tensor([labels])))
    trained = [x for x in model.parameters() if x.requires_grad]
    groups = [
        {"params": [x for x in trained if x.dim() == d], "weight_decay": 0.1 * (d - 1)}
        for d in (1, 2)
    ]
    optimizer, losses = torch.optim.AdamW(groups, lr=0.003), []
    for step in range(10):
        batch = [examples[(4 * step + i) % len(examples)] for i in range(4)]
        scored = sum((labels != -100).sum() for _, labels in batch)
        loss = sum(
            model(ids, labels=labels, num_items_in_batch=scored).loss for ids, labels in batch
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def llama():
    folder = FIXTURES / "llama"

    def trained():
        settings = {"rank_pattern": {"up_proj": 2}, "alpha_pattern": {"1.mlp.down_proj": 9}}
        config = peft.LoraConfig(
            r=4,
            lora_alpha=3,
            use_rslora=True,
            target_modules="all-linear",
            init_lora_weights=False,
            **settings,
        )
        adapted, whole = peft.get_peft_model(in_fp32(folder), config), in_fp32(folder)
        save_adapter(adapted, folder)
        arrays = {"lora_losses": chat_losses(adapted), "whole_losses": chat_losses(whole)}
        arrays |= {"lora_logits": adapted(SOME_IDS).logits, "whole_logits": whole(SOME_IDS).logits}
        return arrays | peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)

    settings = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
    decoder(transformers.LlamaConfig(**DECODER, **settings), torch.bfloat16, trained)
    tokenizer().save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"eos_token": "<end>", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")


def mistral():
    decoder(transformers.MistralConfig(**DECODER, sliding_window=5))


def qwen2():
    settings = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
    decoder(transformers.Qwen2Config(**DECODER, **settings))


def qwen3():
    decoder(transformers.Qwen3Config(**DECODER), torch.float16)


def varied_answer(model, settings):
    """A random model soon repeats itself, so this takes the best of many prompts. None of the
    answer's tokens is within 1e-3 of a tie."""
    prompts = torch.randint(len(VOCABULARY), (500, 9))
    output = model.generate(
        input_ids=prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=64,
        do_sample=False,
        output_scores=True,
        return_dict_in_generate=True,
        **settings,
    )
    best, second = torch.stack(output.scores, 1).topk(2).values.unbind(-1)
    texts = output.sequences[(best - second).amin(1) > 1e-3].tolist()
    text = max(texts, key=lambda own: len(set(zip(own[9:], own[10:], own[11:]))))
    return {"prompt": text[:9], "answer": text[9:]}


def answers():
    lines = []
    for name, (fixture, has_adapter, settings) in GENERATIONS.items():
        model = in_fp32(FIXTURES / fixture, **LONG_ANSWERS)
        model.generation_config.eos_token_id = None
        if has_adapter:
            model = peft.PeftModel.from_pretrained(model, FIXTURES / fixture / "adapter")
        lines.append(f'"{name}": {json.dumps(varied_answer(model, settings))}')
    (FIXTURES / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


MAKERS = [vit_classifier, vit_bare, clip, gpt2, gpt2_untied, resnet, dinov2, bert, roberta]
MAKERS += [timm_resnet, timm_efficientnet, llama, mistral, qwen2, qwen3, gpt2_bare, answers]

if __name__ == "__main__":
    known = {make.__name__: make for make in MAKERS}
    if not set(sys.argv[1:]) <= set(known):
        sys.exit(f"{__doc__}\nName the fixtures to write, or none for all.")
    for make in map(known.get, sys.argv[1:] or known):
        shutil.rmtree(FIXTURES / make.__name__, ignore_errors=True)
        torch.manual_seed(1)
        make()
