"""A transformer's blocks of attention and a two-layer perceptron."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lockstep import Error
from lockstep.models.config import Config
from lockstep.models.net_writer import Activation, NetWriter, activation_of


@dataclass(frozen=True)
class BlockNames:
    """What a family of models calls the parts of a block."""

    attention_norm: str
    query_key_value: tuple[str, ...]  # Three products, or one that gives all three.
    attention_output: str
    mlp_norm: str
    mlp_input: str
    mlp_output: str
    layer_scales: tuple[str, str] = ("", "")  # The vectors that multiply the two branches.


@dataclass(frozen=True)
class Blocks:
    names: BlockNames
    count: int
    heads: int
    eps: float
    activation: Activation
    causal: bool = False
    norms_follow_sums: bool = False  # Otherwise they start the branches.
    transposed: bool = False  # Whether matrices are stored as inputs x outputs.
    dropout: float = 0
    drop_path: float = 0

    @classmethod
    def from_config(
        cls,
        names: BlockNames,
        config: Config,
        *,
        heads: int = 12,
        eps: float,
        activation: str = "gelu",
    ) -> Blocks:
        """Reads the settings that encoders name alike. The keywords are a family's defaults."""
        return cls(
            names,
            count=config.get("num_hidden_layers", 12),
            heads=config.get("num_attention_heads", heads),
            eps=config.get("layer_norm_eps", eps),
            activation=activation_of(config, "hidden_act", activation),
        )

    def write(self, writer: NetWriter, prefix: str, x: str, key_ranges: str = "") -> str:
        if writer.checkpoint.prefix(f"{prefix}.{self.count}."):
            raise Error(
                f"{writer.checkpoint.name} has more blocks than the {self.count} that its "
                "config.json counts. Correct that number."
            )
        for number in range(self.count):
            x = self._block(writer, f"{prefix}.{number}", x, key_ranges)
        return x

    def _block(self, writer: NetWriter, block: str, x: str, key_ranges: str) -> str:
        names = self.names

        def linear(name: str, bottom: str) -> str:
            return writer.linear(f"{block}.{name}", bottom, transposed=self.transposed)

        def attention(y: str) -> str:
            parts = [linear(name, y) for name in names.query_key_value]
            parts += [key_ranges] if key_ranges else []
            settings = {"num_heads": self.heads, "causal": self.causal}
            y = writer.add(f"{block}.attention", "Attention", *parts, attention_param=settings)
            return linear(names.attention_output, y)

        def mlp(y: str) -> str:
            y = writer.activation(linear(names.mlp_input, y), self.activation)
            return linear(names.mlp_output, y)

        def residual(x: str, branch: Callable[[str], str], norm: str, scale: str) -> str:
            norm = f"{block}.{norm}"
            y = branch(x if self.norms_follow_sums else writer.layer_norm(norm, x, self.eps))
            y = writer.dropout(y, self.dropout)
            y = writer.scale(f"{block}.{scale}", y) if scale else y
            # A sum that directly follows a product runs inside it.
            y = writer.stochastic_depth(y, self.drop_path)
            x = writer.add(f"{block}.{branch.__name__}_sum", "Eltwise", y, x)
            return writer.layer_norm(norm, x, self.eps) if self.norms_follow_sums else x

        x = residual(x, attention, names.attention_norm, names.layer_scales[0])
        return residual(x, mlp, names.mlp_norm, names.layer_scales[1])
