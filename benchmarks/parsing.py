"""Score parsers with UD's own scorer, and time them on the same raw text beside spaCy's small English pipeline.

    OMP_NUM_THREADS=1 python -m benchmarks.parsing GOLD.conllu PARSER... [--rounds 3] [--plot speed.png]

The raw text has a line for each of the file's paragraphs or, where it marks none, its documents. Loading is not timed.
"""

import argparse
import io
from functools import partial
from pathlib import Path

import numpy as np
import spacy
from matplotlib.figure import Figure
from udtools import udeval

from dacbert import Parser
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER
from preprocessing.arguments import ReadingFlags
from preprocessing.corpus.documents import read_sentences
from tasks_dacbert.segmentation import as_written, paragraphs
from tasks_dacbert.task import Example

from .timing import Result, race

BINS = 10
# LAS from raw text on earlier releases of EWT, and words a second on other CPUs, as their makers and spaCy's give them.
PUBLISHED = {"UDPipe 1": (1100, 77.0), "Stanza": (880, 86.8)}


def parse(parser: Parser, examples: list[Example]) -> str:
    return "".join(answer["predicted_conllu"] for _, answer in parser.predictor.answer(examples))


def f1(gold: Path, found: str) -> dict[str, float]:
    scores = udeval.evaluate(udeval.load_conllu_file(str(gold)), udeval.load_conllu(io.StringIO(found), "found", {}))
    return {name: 100 * score.f1 for name, score in scores.items()}


def calibration(probabilities: np.ndarray, is_right: np.ndarray) -> str:
    """The error is the mean gap between confidence and accuracy, over bins with equally many words."""
    bins = np.array_split(np.argsort(probabilities), BINS)
    error = np.mean([abs(probabilities[part].mean() - is_right[part].mean()) for part in bins])
    return f"calibration error {error:.3f}; of the least confident tenth, {1 - is_right[bins[0]].mean():.1%} are wrong"


def plot(points: dict[str, tuple[float, float]], spacys_speed: float, path: Path) -> None:
    axes = (figure := Figure(figsize=(7, 4), layout="constrained")).subplots()
    for group, label, marker in ((points, "measured", "o"), (PUBLISHED, "published, on other CPUs", "x")):
        axes.plot(*zip(*group.values(), strict=True), marker, label=label)
        for name, point in group.items():
            axes.annotate(name, point, xytext=(0, 6), textcoords="offset points", fontsize="small", ha="center")
    axes.axvline(spacys_speed, color="0.5", linestyle=":", label=f"{DEFAULT_PARSER}'s measured speed")
    axes.set(xscale="log", xlabel="words a second on one core", ylabel="LAS from raw text")
    axes.margins(0.15)
    figure.legend(frameon=False, loc="outside lower center", ncols=3, fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("gold", type=Path)
    flags.add_argument("parsers", nargs="+")
    flags.add_argument("--rounds", type=int, default=3, help="0 times nothing.")
    flags.add_argument("--plot", type=Path)
    args = flags.parse_args()
    sentences = list(read_sentences(args.gold, ReadingFlags()))
    texts = list(map(as_written, sentences))
    lines = [paragraph.text for paragraph in paragraphs(texts)]
    given, raw = [Example("", {}, (), sentence=one) for one in sentences], [Example("", {}, (line,)) for line in lines]
    parsers, las = {name: Parser(name, use_cpu=True) for name in args.parsers}, {}
    for name, parser in parsers.items():
        with_words, from_raw = f1(args.gold, parse(parser, given)), f1(args.gold, parse(parser, raw))
        las[name], shown = from_raw["LAS"], ("Sentences", "Words", "UPOS", "UFeats", "Lemmas", "UAS", "LAS")
        print(f"{name}\n  given words:", *(f"{metric} {with_words[metric]:.1f}" for metric in shown[2:]))
        print("  raw text:", *(f"{metric} {from_raw[metric]:.1f}" for metric in shown))
        guesses = zip(texts, parser.predictor.guess(texts), strict=True)
        pairs = [pair for text, guess in guesses for pair in zip(text.words or (), guess.label, strict=True)]
        outcomes = np.array([(found.head_probability, true.to_head == found.to_head) for true, found in pairs])
        print(f"  {calibration(*outcomes.T)}", flush=True)
    if not args.rounds:
        return

    nlp = spacy.load(DEFAULT_PARSER, exclude=["ner", "lemmatizer"])
    rivals = {name: [partial(parse, parser, raw)] for name, parser in parsers.items()}
    seconds = race({**rivals, DEFAULT_PARSER: [lambda: list(nlp.pipe(lines))]}, args.rounds, warm_up=0)
    speeds = {name: len(outcomes) / np.median(times) for name, times in seconds.items()}
    for name, times in seconds.items():
        ratios = seconds[DEFAULT_PARSER] / times
        print(Result(f"the speed of {name} over spaCy's", ratios, note=f"{speeds[name]:,.0f} words/s"))
    if args.plot:
        plot({Path(name).name: (speeds[name], las[name]) for name in parsers}, speeds[DEFAULT_PARSER], args.plot)


if __name__ == "__main__":
    main()
