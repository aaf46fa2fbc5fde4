"""How a language model chooses its tokens: its own defaults, and a user's changes to them."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from lockstep import Error, _core
from lockstep.models.config import Config

USUAL_TOP_K = 50  # transformers' own, for a model that samples and names none.
FILTERS = ("top_k", "top_p", "min_p")

# The type, the least and the greatest value, and those in words. The engine's floats have 32 bits.
RANGES: dict[str, tuple[type, float, float, str]] = {
    "max_new_tokens": (Integral, 1, 2**63 - 1, "a whole number from 1"),
    "temperature": (Real, 0, 1e30, "0 for the likeliest token, or a number above 0"),
    "top_k": (Integral, 0, 2**31 - 1, "0 for all tokens, or a whole number above 0"),
    "top_p": (Real, 1e-30, 1, "a number above 0, and at most 1"),
    "min_p": (Real, 0, 1, "a number from 0 to 1"),
    "repetition_penalty": (Real, 0.01, 100, "a number from 0.01 to 100, or 1 for none"),
    "seed": (Integral, 0, 2**64 - 1, "a whole number from 0 to 2**64 - 1"),
}

# What else changes transformers' answers, unless it is null, false, empty or the value given here.
NOT_APPLIED = {
    **dict.fromkeys(("num_beams", "num_return_sequences", "typical_p", "guidance_scale"), 1),
    **dict.fromkeys(("min_length", "min_new_tokens", "max_time", "stop_strings")),
    **dict.fromkeys(("top_h", "epsilon_cutoff", "eta_cutoff", "penalty_alpha", "dola_layers")),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "sequence_bias")),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "constraints")),
    **dict.fromkeys(("force_words_ids", "forced_bos_token_id", "forced_eos_token_id")),
    **dict.fromkeys(("exponential_decay_length_penalty", "token_healing", "watermarking_config")),
    "encoder_repetition_penalty": 1,
}


def _remedy(name: str, value: Any) -> str | None:
    """None if the setting may have this value."""
    kind, least, greatest, words = RANGES[name]
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    return None if is_number and least <= value <= greatest else f"It must be {words}."


@dataclass(frozen=True)
class GenerationSettings:
    max_new_tokens: int = 256
    temperature: float = 0  # 0 is greedy.
    top_k: int = 0  # 0 keeps all tokens.
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if remedy := _remedy(name, value):
                raise Error(f"{name} is {value!r}. {remedy}")

    @classmethod
    def of_model(cls, config: Config, /, **overrides: Any) -> GenerationSettings:
        """An override of None leaves the model's value. A filter that is on turns sampling on."""
        names = [field.name for field in fields(cls)]
        if "do_sample" in overrides:
            raise Error("in place of do_sample, give a temperature: above 0 samples, 0 is greedy.")
        if unknown := next((name for name in overrides if name not in names), None):
            raise Error(f'"{unknown}" is no setting of generation. They are {", ".join(names)}.')
        given = {name: value for name, value in overrides.items() if value is not None}
        settings = cls(**given)
        asks_to_sample = any(getattr(settings, name) != getattr(cls, name) for name in FILTERS)
        samples = given.get("temperature", asks_to_sample or config.get("do_sample", False))

        defaults: dict[str, Any] = {"temperature": 1, "top_k": USUAL_TOP_K} if samples else {}
        for name in ("max_new_tokens", "repetition_penalty", *defaults, *FILTERS * bool(samples)):
            if name not in given and (value := config.values.get(name)) is not None:
                if remedy := _remedy(name, value):
                    raise config.unsupported(name, remedy)
                defaults[name] = value
        if asks_to_sample and defaults.get("temperature") == 0:
            defaults["temperature"] = 1
        return replace(settings, **defaults | given)

    @property
    def sampling(self) -> _core.Sampling:
        return _core.Sampling(
            repetition_penalty=self.repetition_penalty,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            min_p=self.min_p,
            seed=self.seed,
        )


def refuse_settings_not_applied(config: Config) -> None:
    for name, neutral in NOT_APPLIED.items():
        if (value := config.values.get(name)) and value != neutral:
            raise config.unsupported(
                name, "Lockstep cannot apply it. To generate without it, remove it from the file."
            )
