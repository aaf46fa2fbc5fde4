"""Turns tokens into text as they come."""

from __future__ import annotations

import re
from typing import Any

BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")  # SentencePiece's, for a character that it lacks.
INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class IncrementalDecoder:
    """Its pieces join to what a tokenizers.Tokenizer makes of all tokens at once.

    A token's text depends on its neighbours: a character may span several tokens, and a first token
    loses its leading space. So each piece is decoded behind the tokens of the piece before it.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self._special_tokens = {token for token, own in added.items() if own.special}
        self._context: list[int] = []
        self._held: list[int] = []

    def add(self, token: int) -> str:
        """Returns the text that no later token can change. It may be empty."""
        if token in self._special_tokens or (name := self._tokenizer.id_to_token(token)) is None:
            return ""
        self._held.append(token)
        # A run of byte tokens is text only if all of it is UTF-8.
        piece = "" if BYTE_TOKEN.fullmatch(name) else self.rest()
        if not piece or piece.endswith(INCOMPLETE):
            return ""
        self._context, self._held = self._held, []
        return piece

    def rest(self) -> str:
        """The text that is held back."""
        known = self._tokenizer.decode(self._context)
        return str(self._tokenizer.decode(self._context + self._held)[len(known) :])
