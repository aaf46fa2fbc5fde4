"""Generation: a Generator continues prompts with a language model, and a Stream follows one."""

from __future__ import annotations

import operator
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from . import _core
from ._arrays import FilePath, gpu_number, precision_named, whole_number
from ._core import Error

if TYPE_CHECKING:
    from .models.language_model import LanguageModel

# A text, the messages of a chat, or token ids.
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]

_FORMS = "Give a text, a list of messages, a list of token ids, or a list of such prompts."


@dataclass(frozen=True)
class Answer:
    text: str  # Without special tokens. Empty for a model that has no tokenizer.
    token_ids: list[int]  # Without the prompt and the end token.
    finish_reason: str  # "stop" or "length".


class Generator:
    """A language model on the CPU, or on the GPU of this number.

    `model` is a folder or a name on the hub, and `adapter` a folder in PEFT's format. `threads` and
    `precision` are those of a Model. Up to `batch_size` requests run at once, within a key-value
    cache of `cache_tokens`. `max_length` limits the tokens of a prompt and its answer.

    Under mpirun, each `tensor_parallel` x `pipeline_parallel` ranks share one copy of the model.
    They must make the same calls in the same order, and get the same results.
    """

    def __init__(
        self,
        model: FilePath | LanguageModel,
        adapter: FilePath | None = None,
        *,
        gpu: int | _core.DeviceRequest | None = None,
        threads: int = 0,
        precision: str | None = None,
        batch_size: int = 32,
        max_length: int | None = None,
        cache_tokens: int | None = None,
        tensor_parallel: int = 1,
        pipeline_parallel: int = 1,
    ) -> None:
        try:
            from .models.language_model import LanguageModel
        except ModuleNotFoundError as error:
            raise Error(f"{error}. Install it: pip install 'lockstep[models]'") from error
        tensor_parallel = whole_number("tensor_parallel", tensor_parallel)
        pipeline_parallel = whole_number("pipeline_parallel", pipeline_parallel)
        if max_length is not None:
            max_length = whole_number("max_length", max_length)
        if cache_tokens is not None:
            cache_tokens = whole_number("cache_tokens", cache_tokens)
        if threads and tensor_parallel * pipeline_parallel > 1:
            raise Error(
                "ranks divide their host's cores. In place of threads, set OMP_NUM_THREADS."
            )
        # `lockstep generate` has read its model already, and chooses the devices of all ranks.
        if isinstance(model, LanguageModel) and adapter is not None:
            raise Error("give the adapter to the LanguageModel, and not to its Generator.")
        self._model = model if isinstance(model, LanguageModel) else LanguageModel(model, adapter)
        own_gpu, devices = (None, gpu) if isinstance(gpu, _core.DeviceRequest) else (gpu, None)
        options = _core.GeneratorOptions(
            gpu=gpu_number(own_gpu),
            threads=whole_number("threads", threads),
            precision=precision_named(precision),
            batch_size=whole_number("batch_size", batch_size),
            max_length=max_length,
            cache_tokens=cache_tokens,
            tensor_parallel=tensor_parallel,
            pipeline_parallel=pipeline_parallel,
        )
        with tempfile.TemporaryDirectory() as folder:
            net = Path(folder, "net.prototxt")
            weights = self._model.write_net(net)
            self._core = _core.Generator(self._model.name, net, weights, options, devices)
        # The garbage collector may close a stream while its thread has the lock.
        self._lock = threading.RLock()

    @property
    def max_length(self) -> int:
        return self._core.max_length()

    @property
    def cache_tokens(self) -> int:
        return self._core.cache_tokens()

    @property
    def weight_bytes(self) -> int:
        """Of this rank's part of the model."""
        return self._core.weight_bytes()

    @property
    def request_count(self) -> int:
        """The requests that run or wait."""
        with self._lock:
            return self._core.request_count()

    @property
    def data_parallel(self) -> tuple[int, int]:
        """Which copy of a split model this rank has a part of, and how many copies there are."""
        return self._core.data_parallel()

    @overload
    def generate(
        self, prompts: Prompt, *, chat: bool | None = False, index: int = 0, **settings: Any
    ) -> Answer: ...
    @overload
    def generate(
        self,
        prompts: Sequence[Prompt],
        *,
        chat: bool | None = False,
        index: int = 0,
        **settings: Any,
    ) -> list[Answer]: ...
    def generate(
        self, prompts: Any, *, chat: bool | None = False, index: int = 0, **settings: Any
    ) -> Answer | list[Answer]:
        """Answers a prompt, or each of a list of prompts.

        With `chat`, a text is a user's message. None makes it one if the model has a chat template.
        The `settings` are max_new_tokens, temperature, top_k, top_p, min_p, repetition_penalty and
        seed. A prompt's random numbers depend on the seed, and on `index` plus its place.
        """
        is_list = _is_list(prompts) and not (len(prompts) and _is_part_of_prompt(prompts[0]))
        chosen, index = self._model.settings(**settings), whole_number("index", index)
        with closing(_Requests(self._core, self._lock)) as requests:
            for place, prompt in enumerate(prompts if is_list else [prompts]):
                try:
                    ids = self._token_ids(prompt, chat)
                    requests.submit(self._model.request(ids, chosen, index + place))
                except Error as error:
                    raise Error(f"prompt {place}: {error}") if is_list else error from None
            answers = [self._answer(requests, request) for request in requests.ids]
        return answers if is_list else answers[0]

    def stream(
        self, prompt: Prompt, *, chat: bool | None = False, index: int = 0, **settings: Any
    ) -> Stream:
        """Like generate() for one prompt, but gives the text in pieces as it comes."""
        ids, chosen = self._token_ids(prompt, chat), self._model.settings(**settings)
        request = self._model.request(ids, chosen, whole_number("index", index))
        decoder = self._model.tokenizer.incremental_decoder()
        return Stream(_Requests(self._core, self._lock), request, decoder)

    def _token_ids(self, prompt: Any, chat: bool | None) -> list[int]:
        if isinstance(prompt, str):
            return self._model.encode(prompt, chat)
        if not _is_list(prompt):
            raise Error(f"the prompt's type is {type(prompt).__name__}. {_FORMS}")
        if not len(prompt) or isinstance(prompt[0], Mapping):
            return self._model.encode(list(prompt))
        try:
            return list(map(operator.index, prompt))
        except TypeError:
            raise Error("the prompt is a list, but not of messages or of token ids.") from None

    def _answer(self, requests: _Requests, request: int) -> Answer:
        tokens, reason = list[int](), None
        while reason is None:
            token, reason = requests.next_update(request)
            if token is not None:
                tokens.append(token)
        return Answer(self._model.decode(tokens), tokens, reason)


class Stream(Iterator[str]):
    """The text of one answer, in pieces. Closing, dropping or interrupting it cancels its request.

    Reading any stream advances all requests of its generator.
    """

    def __init__(self, requests: _Requests, request: _core.Request, decoder: Any) -> None:
        self.token_ids: list[int] = []  # Those read so far.
        self.finish_reason: str | None = None  # At its end, "stop", "length" or "cancelled".
        self._requests, self._decoder = requests, decoder
        self._id = requests.submit(request)

    def __next__(self) -> str:
        try:
            while self.finish_reason is None:
                if piece := self._read():
                    return piece
            raise StopIteration
        except BaseException:
            self.close()
            raise

    def _read(self) -> str:
        token, self.finish_reason = self._requests.next_update(self._id)
        piece = ""
        if token is not None:
            self.token_ids.append(token)
            piece = self._decoder.add(token)
        return piece + self._decoder.rest() if self.finish_reason else piece

    def close(self) -> None:
        self._requests.close()
        self.finish_reason = self.finish_reason or "cancelled"

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


class _Requests:
    """Those of one call. Python handles Ctrl-C between two steps of the generator."""

    def __init__(self, core: _core.Generator, lock: threading.RLock) -> None:
        self.ids: list[int] = []
        self._core, self._lock = core, lock

    def submit(self, request: _core.Request) -> int:
        with self._lock:
            self.ids.extend(map(self._core.submit, [request]))  # No Ctrl-C can come between them.
        return self.ids[-1]

    def next_update(self, request: int) -> tuple[int | None, str | None]:
        """Gives a token, the reason for the answer's end, or both."""
        update = None
        while update is None:
            with self._lock:
                update = self._core.advance(request)
        reason = update.finish_reason
        if reason is _core.FinishReason.NOT_FINITE:
            raise Error(
                "the model's logits hold NaN or infinity. Check its weights, and in place of FP16 "
                "choose BF16 or FP32."
            )
        return update.token, None if reason is None else reason.name.lower()

    def close(self) -> None:
        with self._lock:
            self._core.cancel(self.ids)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_part_of_prompt(value: Any) -> bool:
    return isinstance(value, Mapping | Integral)
