"""A tokenizer that returns `chunk_lengths` beside the ids."""

import inspect
import os
import warnings
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Encoding
from transformers import BatchEncoding, TokenizersBackend

from .chunk_rules_dacbert import AGREEMENT_TYPES, align_chunks, cut_chunks
from .parsing_dacbert import DEFAULT_PARSER, Finder, load_parser
from .remote_code_dacbert import TOKENIZER_AUTO_MAP, AlwaysRemoteCode, copy_code
from .tree_masks_dacbert import SYNTAX_COLUMNS, align_words, find_words

Text = str | Sequence[str]  # a string, or its words
_Key = tuple[int, int | None, int]  # a token's id, word and last character


class _Piece(NamedTuple):
    """What a row holds of a text."""

    text: int
    kept: slice  # of the text's tokens
    sequence: int  # 1 for a pair's second text
    places: list[int]  # in the row


class _Field(NamedTuple):
    """An input that comes from the parse, with one row per token. Zeros pad it."""

    columns: int
    find: Finder | None  # character spans in a parse; None for the parser's chunks
    align: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from those to the tokens of the whole text
    fit: Callable[[np.ndarray, int], np.ndarray]  # to what truncation kept of it, as a pair's first or second text


_FIELDS = {
    "chunk_lengths": _Field(len(AGREEMENT_TYPES), None, align_chunks, lambda kept, _: cut_chunks(kept)),
    "syntax_ids": _Field(SYNTAX_COLUMNS, find_words, align_words, lambda kept, sequence: kept * (1, 1, sequence + 1)),
}
_LATER_ARGUMENTS = list(inspect.signature(TokenizersBackend.__call__).parameters)[3:]  # after `text_pair`


class DacbertTokenizer(AlwaysRemoteCode, TokenizersBackend):
    """Any fast tokenizer, plus a dependency parse of the text.

    `chunk_lengths` has one row of four numbers per token: the length of the SV, DOBJ, POBJ and COMP chunk that starts
    at this token, or 0.

    Args:
        parser: Name or folder of a spaCy pipeline, loaded on first use. `None` returns no chunks, for Crammed BERT.
        trained_with_parser: Name and version of the parser that parsed the training data. Using another warns.
        parse_field: What the parse is returned as. `"syntax_ids"` is for Syntax Crammed BERT.
    """

    def __init__(
        self,
        parser: str | None = DEFAULT_PARSER,
        trained_with_parser: str | None = None,
        parse_field: str = "chunk_lengths",
        **kwargs: Any,
    ) -> None:
        if parse_field not in _FIELDS:
            raise ValueError(f"parse_field must be one of {', '.join(_FIELDS)}, not {parse_field!r}")
        for role in ("unk", "sep", "pad", "cls", "mask"):
            kwargs.setdefault(f"{role}_token", f"[{role.upper()}]")
        kwargs["model_input_names"] = ["input_ids", "attention_mask", *([parse_field] if parser else [])]
        super().__init__(parser=parser, trained_with_parser=trained_with_parser, parse_field=parse_field, **kwargs)
        self.parser, self.trained_with_parser, self.parse_field = parser, trained_with_parser, parse_field

    @classmethod
    def convert_to_native_format(cls, **kwargs: Any) -> dict[str, Any]:
        # Load tokenizer.json whole. A subclass would be given only the vocabulary, and lose its normaliser.
        return TokenizersBackend.convert_to_native_format(**kwargs)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        self.init_kwargs["auto_map"] = dict(TOKENIZER_AUTO_MAP)
        copy_code(save_directory)
        return super().save_pretrained(save_directory, *args, **kwargs)

    def __call__(self, text: Any = None, text_pair: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
        """Tokenize as any transformers tokenizer does, and add `chunk_lengths`."""
        encoded = super().__call__(text, text_pair, *args, **kwargs)
        kwargs |= dict(zip(_LATER_ARGUMENTS, args, strict=False))
        if kwargs.get("verbose", True) and not kwargs.get("return_overflowing_tokens"):
            self._warn_of_cuts(encoded.encodings or [])
        if self.parser is None or text is None:
            return encoded

        name, field = self.parse_field, _FIELDS[self.parse_field]
        is_split = kwargs.get("is_split_into_words", False)
        examples = _as_examples(text, text_pair, is_split)
        texts = list(dict.fromkeys(part for example in examples for part in example))
        split_special_tokens = kwargs.get("split_special_tokens", self.split_special_tokens)
        whole = super().__call__(
            texts,
            add_special_tokens=False,
            is_split_into_words=is_split,
            split_special_tokens=split_special_tokens,
            verbose=False,
        )
        offsets = [_character_offsets(encoding, part) for encoding, part in zip(whole.encodings, texts, strict=True)]
        strings = [part if isinstance(part, str) else " ".join(part) for part in texts]
        number_of = {part: number for number, part in enumerate(texts)}
        example_of_row = encoded.get("overflow_to_sample_mapping", range(len(examples)))
        keys = [_token_keys(encoding) for encoding in whole.encodings]
        pieces = [
            _pieces_of(encoding, [number_of[part] for part in examples[int(example)]], keys)
            for encoding, example in zip(encoded.encodings, example_of_row, strict=True)
        ]

        wanted: list[list[tuple[int, int]]] = [[] for _ in texts]  # what truncation dropped need not be parsed
        for piece in chain.from_iterable(pieces):
            kept = offsets[piece.text][piece.kept]
            wanted[piece.text].append((kept[0, 0], kept[-1, 1]))
        shown = strings if split_special_tokens else [self._hide_special_tokens(string) for string in strings]
        values = [field.align(*pair) for pair in zip(self._parse(shown, wanted), offsets, strict=True)]
        rows = [np.zeros((len(encoding), field.columns), dtype=np.int64) for encoding in encoded.encodings]
        for row, of_row in zip(rows, pieces, strict=True):
            for piece in of_row:
                row[piece.places] = field.fit(values[piece.text][piece.kept], piece.sequence)
        if tensor_type := kwargs.get("return_tensors"):
            encoded.update(BatchEncoding({name: rows}, tensor_type=tensor_type))
        elif encoded["input_ids"] and isinstance(encoded["input_ids"][0], list):
            encoded[name] = [row.tolist() for row in rows]
        else:
            encoded[name] = rows[0].tolist()
        return encoded

    def _parse(self, texts: list[str], wanted: list[list[tuple[int, int]]]) -> list[np.ndarray]:
        parser = load_parser(self.parser)
        if self.trained_with_parser not in (None, parser.identity):
            warnings.warn(
                f"This checkpoint was trained on chunks from {self.trained_with_parser}, but the parser in use is "
                f"{parser.identity}. Its chunks may differ.",
                stacklevel=3,
            )
        return parser.spans(texts, _FIELDS[self.parse_field].find, wanted)

    def _warn_of_cuts(self, rows: list[Encoding]) -> None:
        """Tools such as sentence-transformers cut at `model_max_length`, which for this model is no hard limit."""
        if any(len(row) == self.model_max_length and row.overflowing for row in rows):
            self._warn_once(
                f"A text was cut at {self.model_max_length} tokens, the length that this model was trained on. It also "
                "runs on longer ones: give a larger `max_length`, or set `max_seq_length` in sentence-transformers."
            )

    def _eventual_warn_about_too_long_sequence(self, ids: list[int], max_length: int | None, verbose: bool) -> None:
        """transformers' own warning foretells indexing errors, but positions are computed, so there are none."""
        if verbose and max_length is None and len(ids) > self.model_max_length:
            self._warn_once(
                f"A text has more than the {self.model_max_length} tokens that this model was trained on. "
                "It will run, but the results may be worse."
            )

    def _warn_once(self, message: str) -> None:
        if not self.deprecation_warnings.get(message):  # where transformers notes its own
            self.deprecation_warnings[message] = True
            warnings.warn(message, stacklevel=4)

    def _hide_special_tokens(self, text: str) -> str:
        """Show the parser a mask as one word (it would split `[MASK]` in three), and a separator as a blank line.

        Every character keeps its index.
        """
        for token in (self.mask_token, self.unk_token):
            if token:
                text = text.replace(token, "MASK"[: max(1, len(token) - 2)].center(len(token)))
        for token in (self.cls_token, self.sep_token, self.pad_token):
            if token:
                text = text.replace(token, "\n" * len(token))
        return text

    def _pad(self, encoded_inputs: Any, *args: Any, padding_side: str | None = None, **kwargs: Any) -> Any:
        length = len(encoded_inputs["input_ids"])
        padded = super()._pad(encoded_inputs, *args, padding_side=padding_side, **kwargs)
        for name in _FIELDS.keys() & padded.keys():
            rows = list(padded[name])
            if len(rows) != length:
                raise ValueError(f"{name} has {len(rows)} rows for {length} input_ids; cut both alike.")
            zeros = [[0] * _FIELDS[name].columns for _ in range(len(padded["input_ids"]) - length)]
            padded[name] = zeros + rows if (padding_side or self.padding_side) == "left" else rows + zeros
        return padded


def _as_examples(text: Any, text_pair: Any, is_split: bool) -> list[tuple[Text, ...]]:
    """Bring every input form that `__call__` accepts to a list of one or two hashable texts per example."""

    def is_one_text(value: Any) -> bool:
        return (not value or isinstance(value[0], str)) if is_split else isinstance(value, str)

    if is_one_text(text):
        examples = [(text, text_pair) if text_pair else (text,)]
    elif text_pair is not None:
        examples = list(zip(text, text_pair, strict=True))
    else:
        examples = [(example,) if is_one_text(example) else example for example in text]
    return [tuple(tuple(part) if is_split else part for part in example) for example in examples]


def _character_offsets(encoding: Encoding, text: Text) -> np.ndarray:
    """Offsets `(tokens, 2)` into the string that the parser saw. For split words they start anew at each word."""
    offsets = np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2)
    if not isinstance(text, str):
        word_starts = np.cumsum([0, *(len(word) + 1 for word in text)])
        offsets += word_starts[np.array(encoding.word_ids, dtype=np.int64)][:, None]
    return offsets


def _pieces_of(row: Encoding, texts: list[int], keys: list[list[_Key]]) -> list[_Piece]:
    """Find one or two whole texts in a row that was truncated, given special tokens and padded."""
    tokens, sequence_ids, is_added = _token_keys(row), row.sequence_ids, row.special_tokens_mask
    pieces = []
    for sequence, text in enumerate(texts):
        places = [place for place in range(len(row)) if sequence_ids[place] == sequence and not is_added[place]]
        if places:
            kept, everything = [tokens[place] for place in places], keys[text]
            start = everything.index(kept[0])
            while everything[start : start + len(kept)] != kept:  # one character can become several equal tokens
                start = everything.index(kept[0], start + 1)
            pieces.append(_Piece(text, slice(start, start + len(kept)), sequence, places))
    return pieces


def _token_keys(encoding: Encoding) -> list[_Key]:
    # Not the start offset: byte-level tokenizers trim it differently for the first token of a row.
    return list(zip(encoding.ids, encoding.word_ids, (end for _, end in encoding.offsets), strict=True))
