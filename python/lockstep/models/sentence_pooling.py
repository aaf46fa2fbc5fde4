"""What sentence-transformers does around an encoder: prompts, pooling and a last few layers."""

from __future__ import annotations

from lockstep.models.checkpoint import Checkpoint, Tensors, read_tensors
from lockstep.models.config import Config, read_json
from lockstep.models.model import TextEncoder
from lockstep.models.net_writer import ACTIVATIONS, Activation, NetWriter
from lockstep.models.network import Network

# Each mode with its flag in old files, and its method in PoolTokens. Old files join them in this
# order.
MODES = {
    "cls": ("cls_token", ""),
    "max": ("max_tokens", "MAX"),
    "mean": ("mean_tokens", "MEAN"),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", "MEAN_SQRT_LEN"),
    "weightedmean": ("weightedmean_tokens", "WEIGHTED_MEAN"),
    "lasttoken": ("lasttoken", "LAST"),
}
TANH = "torch.nn.modules.activation.Tanh"
DENSE_ACTIVATIONS: dict[str, Activation | None] = {
    TANH: ACTIVATIONS["tanh"],
    "torch.nn.modules.activation.ReLU": ACTIVATIONS["relu"],
    "torch.nn.modules.activation.GELU": ACTIVATIONS["gelu"],
    "torch.nn.modules.linear.Identity": None,
}


def _kind_of(module: Config) -> str:
    name = module.get("type", "")
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


class SentenceModules:
    """A model without modules.json gets the mean of its tokens, as in that library."""

    def __init__(self, checkpoint: Checkpoint, positions: int) -> None:
        self._checkpoint, folder = checkpoint, checkpoint.folder
        self._encoding = Config.read_if_any(folder / "sentence_bert_config.json")
        self._encoding.require(transformer_task="feature-extraction")
        self._tokenizing = Config.read_if_any(folder / "tokenizer_config.json")
        limit = int(self._tokenizing.get("model_max_length", float(positions)))
        self.longest_text = min(self._encoding.get("max_seq_length", limit), positions)

        general = Config.read_if_any(folder / "config_sentence_transformers.json")
        general.require(model_type="SentenceTransformer", truncate_dim=0)
        self._prompt = general.part("prompts").get(general.get("default_prompt_name", ""), "")

        self._pooling, self._last = Config(folder, {}), list[Config]()
        if (file := folder / "modules.json").exists():
            modules = [
                Config(file, x if isinstance(x, dict) else {}) for x in read_json(file, list)
            ]
            if list(map(_kind_of, modules[:2])) != ["Transformer", "Pooling"]:
                raise Config(file, {"type": list(map(_kind_of, modules))}).unsupported(
                    "type", "The modules must start with Transformer and Pooling."
                )
            modules[0].require(path="")
            self._pooling, self._last = self._settings_of(modules[1]), modules[2:]
        if self._prompt:
            self._pooling.require(include_prompt=True)

    def encoder(self) -> TextEncoder:
        tokenizer = self._checkpoint.tokenizer()
        side = self._tokenizing.choice(
            "truncation_side", "right", {"left": "left", "right": "right"}
        )
        tokenizer.enable_truncation(self.longest_text, direction=side)
        case = str.lower if self._encoding.get("do_lower_case", False) else str
        return TextEncoder(tokenizer, lambda text: case(self._prompt + text))

    def finish(self, writer: NetWriter, tokens: str, mask: str) -> Network:
        pooled = [self._pool(writer, mode, tokens, mask) for mode in self._modes()]
        x = writer.add("pooled", "Concat", *pooled) if pooled[1:] else pooled[0]
        tensors: Tensors = {}
        for number, module in enumerate(self._last, 2):
            if _kind_of(module) == "Dense":
                x = self._dense(writer, module, f"dense{number}", x, tensors)
            elif _kind_of(module) == "Normalize":
                x = writer.add(f"unit{number}", "Normalize", x)
                x = writer.add(f"unit{number}.flat", "Flatten", x)
            else:
                raise module.unsupported(
                    "type", "After Pooling, Dense and Normalize are supported."
                )
        network = writer.network()
        network.rename_output("sentence_embedding")
        if tensors:  # They have files of their own, and a net takes one.
            network.weights = self._checkpoint.tensors() | tensors
        return network

    def _settings_of(self, module: Config) -> Config:
        return Config.read(self._checkpoint.folder / module.get("path", "") / "config.json")

    def _modes(self) -> list[str]:
        pooling = self._pooling
        flagged = [
            x for x, (flag, _) in MODES.items() if pooling.get(f"pooling_mode_{flag}", False)
        ]
        modes = pooling.values.get("pooling_mode") or flagged or "mean"
        modes = modes if isinstance(modes, list) else [modes]
        if any(mode not in list(MODES) for mode in modes):
            raise pooling.unsupported("pooling_mode", f"The supported ones are {', '.join(MODES)}.")
        return list(modes)

    def _pool(self, writer: NetWriter, mode: str, tokens: str, mask: str) -> str:
        if not (method := MODES[mode][1]):
            return writer.select(mode, tokens, 0)
        return writer.add(mode, "PoolTokens", tokens, mask, pool_tokens_param={"pool": method})

    def _dense(self, writer: NetWriter, module: Config, name: str, x: str, tensors: Tensors) -> str:
        dense = self._settings_of(module)
        dense.require(module_input_name="sentence_embedding", use_residual=False)
        own = read_tensors(dense.file.with_name("model.safetensors"))
        named = {f"{name}.{key.removeprefix('linear.')}": own[key] for key in sorted(own)[::-1]}
        tensors |= named
        settings = {
            "num_output": dense.get("out_features", 0),
            "bias_term": dense.get("bias", True),
        }
        specs = [{"name": tensor} for tensor in named]
        x = writer.add(name, "InnerProduct", x, param=specs, inner_product_param=settings)
        activation = dense.choice("activation_function", TANH, DENSE_ACTIVATIONS)
        return writer.activation(x, activation) if activation else x
