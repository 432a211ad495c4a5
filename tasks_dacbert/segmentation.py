"""Where a parser's words may start. The model picks among these *slots*, so one pass finds the words and the tree.

A slot stands at each of the encoder's pieces, at each change between letters, digits and marks, at each character of a
script without spaces, and wherever the treebank has split such a word. A token that stands for words which do not spell
it, as `du` stands for `de le`, has a further slot for each word after its first.
"""

import unicodedata
import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np
import regex

from preprocessing.treebanks.conllu import BLANK, Sentence

from .parser_head import FEATURE_ROWS, INSIDE, PART, SENTENCE, SHAPES, TOKEN
from .task import Inputs, RowMaker

START, NUMBER, LOWEST, HIGHEST, PIECE, SHAPE = range(6)  # a slot's columns. Two hashes of its letters follow
ROW_PIECES = 96  # running text is cut at a safe full stop after about so many
FEWEST_FOR_AFFIX = 10  # different words, for a prefix or a suffix to be tried on all others
MOST_CACHED = 200_000

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
_ATOM = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--{_UNSPACED}]+|\d+|\X")
_UNIT = regex.compile(r"[^\s\u3002\uff01\uff1f]{1,48}[\u3002\uff01\uff1f]{0,8}|\S")
# How surely a sentence ends between two units, from the least. Abbreviations are short, or start with a capital.
_ENDS = [
    regex.compile(pattern)
    for pattern in (
        r".*[,;:.\uff0c] .*",
        r".*[.!?\u061f\u06d4]\p{P}* .*",
        r".*(?:[\p{Ll}\p{Lo}\p{M}]{4}|\d|\p{Pe}|\p{Hangul})\.[\p{Pf}\"]? [\p{Pi}\"]?[\p{Lu}\p{Lo}].*"
        r"|.*[\u3002\uff01\uff1f\u0964\u061f\u06d4] \p{L}.*",
    )
]
AT_A_STOP = 2  # of those, counted from 1


class Parsed(NamedTuple):
    """A word of a text."""

    start: int  # its first character. Words that do not spell their token all start with it
    number: int  # among those, from 0
    border: int  # what it begins: a sentence, a token, or only a further part of its token
    form: str
    to_head: int | None = None  # in words. A root is its own head
    deprel: str = BLANK
    upos: str = BLANK
    feats: str = BLANK
    lemma: str = BLANK
    head_probability: float = 1.0


class Token(NamedTuple):
    form: str
    has_space: bool  # after it
    words: Sequence[Parsed]


class Text(NamedTuple):
    text: str  # with single spaces
    words: Sequence[Parsed] | None = None  # if they are given
    is_one_sentence: bool = False
    starts_paragraph: bool = True


def single_spaced(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.encode(errors="replace").decode()).split())


def as_written(sentence: Sentence) -> Text:
    """The sentence as running text would have it, with its annotation."""
    text, words, tokens = "", list[Parsed](), {token.first: token for token in sentence.multiword_tokens}
    rows = [row for _, row in sentence.rows()] or [{}] * len(sentence.words)
    while (first := len(words)) < len(sentence.words):
        _, last, token = tokens.get(first) or (first, first, sentence.words[first].form)
        token, *forms = (
            single_spaced(form) or BLANK for form in (token, *(word.form for word in sentence.words[first : last + 1]))
        )
        is_spelt, starts = "".join(forms) == token, accumulate(map(len, forms), initial=len(text))
        for part, (form, start) in enumerate(zip(forms, starts, strict=False)):
            word, row = sentence.words[first + part], rows[first + part]
            place = (start, 0) if is_spelt else (len(text), part)
            to_head = word.head and word.head - 1 - first - part
            labels = word.label, word.upos, row.get("feats", BLANK), row.get("lemma", BLANK)
            words.append(Parsed(*place, PART if part else TOKEN if first else SENTENCE, form, to_head, *labels))
        text += token + " " * sentence.words[last].space_after
    is_first = any(regex.match(r"#\s*new(par|doc)", line) for _, line in sentence.lines)
    return Text(text, words, is_one_sentence=True, starts_paragraph=is_first)


def joined(texts: Sequence[Text]) -> Text:
    starts = accumulate((len(one.text) for one in texts), initial=0)
    pairs = zip(texts, starts, strict=False)
    words = [word._replace(start=start + word.start) for one, start in pairs for word in one.words or ()]
    return Text("".join(one.text for one in texts), words)


def paragraphs(sentences: Sequence[Text]) -> list[Text]:
    firsts = [place for place, text in enumerate(sentences) if text.starts_paragraph or not place]
    return [joined(sentences[first:stop]) for first, stop in pairwise([*firsts, len(sentences)])]


def tokens_of(text: str, words: Sequence[Parsed]) -> Iterator[Token]:
    firsts = [place for place, word in enumerate(words) if word.border >= TOKEN]
    for first, stop in zip(firsts, [*firsts[1:], len(words)], strict=False):
        written = text[words[first].start : words[stop].start if stop < len(words) else None]
        yield Token(written.rstrip(" "), written.endswith(" ") or stop == len(words), words[first:stop])


def sentences_of(text: str, words: Sequence[Parsed]) -> Iterator[list[Token]]:
    """Each one's tokens."""
    tokens = list(tokens_of(text, words))
    firsts = [place for place, token in enumerate(tokens) if token.words[0].border == SENTENCE]
    return (tokens[first:stop] for first, stop in pairwise([*firsts, len(tokens)]))


@dataclass
class Segmenter:
    """What a treebank shows of its language's words. The keys are in lower case."""

    expansions: dict[str, list[str]]  # the commonest words of each token that they do not spell
    splits: dict[str, list[int]]  # where words start within a run of letters
    prefixes: list[str]
    suffixes: list[str]
    has_spaced_words: bool
    _known: dict[str, tuple[list[int], np.ndarray]] = field(default_factory=dict, init=False)  # pieces and slots
    _maker: RowMaker | None = field(default=None, init=False)  # whose tokenizer made those

    @classmethod
    def learn(cls, texts: Sequence[Text]) -> "Segmenter":
        expansions, splits = defaultdict[str, Counter](Counter), defaultdict[str, set[int]](set)
        for text, words, *_ in texts:
            assert words
            for token, _, parts in tokens_of(text, words):
                if parts[-1].number:
                    expansions[token.lower()][(parts[0].form.lower(), *(part.form for part in parts[1:]))] += 1
            starts = {word.start for word in words}
            for atom in _ATOM.finditer(text):
                if inner := starts.intersection(range(atom.start() + 1, atom.end())):
                    splits[atom[0].lower()].update(start - atom.start() for start in inner)
        prefixes = Counter(run[:cut] for run, cuts in splits.items() for cut in cuts)
        suffixes = Counter(run[cut:] for run, cuts in splits.items() for cut in cuts)
        return cls(
            {token: list(found.most_common(1)[0][0]) for token, found in expansions.items()},
            {run: sorted(cuts) for run, cuts in splits.items()},
            prefixes=[affix for affix, count in prefixes.items() if count >= FEWEST_FOR_AFFIX],
            suffixes=[affix for affix, count in suffixes.items() if count >= FEWEST_FOR_AFFIX],
            has_spaced_words=any(" " in word.form for text in texts for word in text.words or ()),
        )

    def stored(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def rows(self, texts: Sequence[Text], maker: RowMaker) -> list[Inputs]:
        """`_places` has each slot's character and number, and `_end` is where the row's part of its text ends."""
        units = [list(_UNIT.finditer(one.text)) for one in texts]
        before, after = _special_ids(maker)
        room = maker.max_length - len(before) - len(after)
        self._learn_units({unit[0] for of_text in units for unit in of_text}, maker, room)
        rows = []
        for number, (text, of_text) in enumerate(zip(texts, units, strict=True)):
            known = [self._known[unit[0]] for unit in of_text]
            ends = list(accumulate((len(ids) for ids, _ in known), initial=0))
            for first, stop in _cuts(of_text, ends, room, room if text.is_one_sentence or text.words else ROW_PIECES):
                ids = [*before, *(piece for pieces, _ in known[first:stop] for piece in pieces), *after]
                slots = np.concatenate([of_unit for _, of_unit in known[first:stop]])
                counts = [len(of_unit) for _, of_unit in known[first:stop]]
                slots[:, START] += np.repeat([unit.start() for unit in of_text[first:stop]], counts)
                slots[:, PIECE] += np.repeat(ends[first:stop], counts) + len(before) - ends[first]
                end = of_text[stop].start() if stop < len(of_text) else len(text.text)
                slots = self._with_borders(slots, text, end)
                inputs = {"input_ids": ids, "attention_mask": [1] * len(ids), "slots": slots[:, LOWEST:]}
                notes = {"_text": number, "_places": slots[:, :LOWEST], "_end": end}
                is_cut = first and (text.words or text.is_one_sentence or _sureness(of_text, first) < AT_A_STOP)
                rows.append(inputs | notes | {"_is_cut": bool(is_cut)})
        return rows

    def _with_borders(self, slots: np.ndarray, text: Text, end: int) -> np.ndarray:
        """Narrow down what each slot may be, by the spaces and by the words that are given."""
        follows_space = [text.text[start - 1 : start] in ("", " ") for start in slots[:, START].tolist()]
        is_after_space = (slots[:, NUMBER] == 0) & follows_space
        slots[is_after_space, SHAPE] += SHAPES // 2
        if text.words is None:
            slots[is_after_space, LOWEST] = INSIDE if self.has_spaced_words else TOKEN
            slots[:, HIGHEST] = slots[:, HIGHEST].clip(max=TOKEN if text.is_one_sentence else SENTENCE)
        else:
            given = {word[:2]: word.border for word in text.words if slots[0, START] <= word.start < end}
            for start, number in sorted(given.keys() - set(map(tuple, slots[:, :LOWEST].tolist()))):
                at = np.searchsorted(slots[:, START], start, side="right")
                slots = np.insert(slots, at, [start, number, *slots[at - 1, LOWEST:]], axis=0)
            borders = [given.get(place, INSIDE) for place in map(tuple, slots[:, :LOWEST].tolist())]
            slots[:, LOWEST] = slots[:, HIGHEST] = borders
        slots[0, [LOWEST, HIGHEST]] = SENTENCE
        return slots

    def _learn_units(self, units: set[str], maker: RowMaker, room: int) -> None:
        """A unit, which is mostly what lies between two spaces, has the same pieces and slots wherever it stands."""
        if maker is not self._maker or len(self._known) > MOST_CACHED:
            self._known, self._maker = {}, maker
        if new := [unit for unit in units if unit not in self._known]:
            options = {"truncation": True, "max_length": room, "split_special_tokens": True}
            for unit, pieces in zip(
                new, maker.tokenizer(new, add_special_tokens=False, **options).encodings, strict=True
            ):
                starts = [start for start, _ in pieces.offsets] or [0]
                self._known[unit] = pieces.ids or [maker.tokenizer.unk_token_id], np.array(self._slots(unit, starts))

    def _slots(self, unit: str, piece_starts: list[int]) -> list[tuple[int, ...]]:
        atoms, slots = list(_ATOM.finditer(unit)), list[tuple[int, ...]]()
        for place, atom in enumerate(atoms):
            start, end, run = atom.start(), atom.end(), atom[0].lower()
            cuts = {0, *self.splits.get(run, ()), *(piece - start for piece in piece_starts if start < piece < end)}
            cuts.update(len(affix) for affix in self.prefixes if run.startswith(affix))
            cuts.update(len(run) - len(affix) for affix in self.suffixes if run.endswith(affix))
            tokens = (unit[start : last.end()].lower() for last in atoms[place : place + 3])
            words = max(len(self.expansions.get(token, "-")) for token in tokens)
            for cut in sorted(cut for cut in cuts if cut < end - start):
                piece, rest = max(0, bisect_right(piece_starts, start + cut) - 1), atom[0][cut:]
                for number in range(1 if cut else words):
                    hashes = _hashed(f"{number}{bool(cut)}{rest.lower()}"), _hashed(f"{number}-{run[-3:]}")
                    slots.append(
                        (start + cut, number, INSIDE, PART if number else SENTENCE, piece, _shape(rest), *hashes)
                    )
        return slots

    def words(self, text: str, places: list[list[int]], borders: list[int], end: int) -> list[tuple[int, Parsed]]:
        """Those of a row of running text, each with its slot."""
        starts, further = [], defaultdict[int, list[int]](list)
        for slot, ((start, number), border) in enumerate(zip(places, borders, strict=True)):
            if border and number:
                further[start].append(slot)
            elif border:
                starts.append((slot, start, max(border, TOKEN) if text[start - 1] == " " else border))
        words = []
        for (slot, start, border), (_, stop, following) in zip(starts, [*starts[1:], (0, end, TOKEN)], strict=True):
            form = text[start:stop].rstrip(" ")
            parts = (
                self.expansions.get(form.lower(), ()) if start in further and PART not in (border, following) else ()
            )
            if " " in form and PART in (border, following):  # no multiword token may hold a space
                border, parts = max(border, TOKEN), ()
            if parts and len(parts) == 1 + len(further[start]):
                words.append((slot, Parsed(start, 0, border, parts[0].capitalize() if form[0].isupper() else parts[0])))
                words += [(at, Parsed(start, n, PART, parts[n])) for n, at in enumerate(further[start], start=1)]
            else:
                if border == PART and " " in words[-1][1].form:
                    border = TOKEN
                words.append((slot, Parsed(start, 0, border, form)))
        return words


def _sureness(units: list[regex.Match], stop: int) -> int:
    """That a sentence ends before that unit."""
    pair = f"{units[stop - 1][0]} {units[stop][0]}"
    return max((number for number, end in enumerate(_ENDS, start=1) if end.fullmatch(pair)), default=0)


def _cuts(units: list[regex.Match], ends: list[int], room: int, usual: int) -> Iterator[tuple[int, int]]:
    """Each row's units. A cut ends a sentence, so it should be safe. But a parser does badly on very long rows.

    So the row grows for a safe place up to twice the `usual`, and for any full stop up to `room`.
    """
    first, sizes = 0, (min(usual, room), min(2 * usual, room), room)
    while first < len(units):
        stop, near, last = (max(first + 1, bisect_right(ends, ends[first] + size) - 1) for size in sizes)
        if stop < len(units):
            places = [*range(stop, (first + stop) // 2, -1), *range(stop + 1, last + 1)]
            safe = (at for at in places if at <= near and (at == len(units) or _sureness(units, at) == len(_ENDS)))
            stops = (at for at in places if at == len(units) or _sureness(units, at) >= AT_A_STOP)
            stop = next(safe, 0) or next(stops, 0) or max(places, key=lambda at: (_sureness(units, at), at))
        yield first, stop
        first = stop


def _special_ids(maker: RowMaker) -> tuple[list[int], list[int]]:
    """Those before a text's own, and those after."""
    encoded = maker.tokenizer("a", return_special_tokens_mask=True)
    runs = groupby(zip(encoded["special_tokens_mask"], encoded["input_ids"], strict=True), lambda pair: pair[0])
    parts = [[piece for _, piece in run] if is_special else None for is_special, run in runs]
    return parts[0] or [], parts[-1] or []


def _shape(letters: str) -> int:
    """An uncased encoder cannot see capitals."""
    tests = (letters.islower(), letters.istitle(), letters.isupper(), letters.isalpha(), letters.isdecimal())
    return (*tests, letters in ".!?\u3002", True).index(True)


def _hashed(text: str) -> int:
    return SHAPES + zlib.crc32(text.encode()) % (FEATURE_ROWS - SHAPES)
