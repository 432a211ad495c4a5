"""Is a taught sentence encoder still as good as the original, with no fine-tuning?

    python -m benchmarks.vectors GLUE_DIR ORIGINAL [TAUGHT ...]

Similarity is the Spearman correlation of cosines on STS-B's dev pairs. Search is over the first 1,000 questions of
QNLI's dev file that their sentence answers: the share whose nearest among those sentences is their own.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import dacbert
from tasks_dacbert.glue import load_glue_task

QUESTIONS = 1000


def unit_vectors(model: str, pairs: Sequence[Sequence[str]]) -> np.ndarray:
    """`(pairs, 2, width)`"""
    vectors = dacbert.embed(model, [text for pair in pairs for text in pair], quiet=True).vectors
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).reshape(len(pairs), 2, -1)


def table(glue_dir: Path, models: Sequence[str]) -> Iterator[str]:
    """Its lines. The first model is the original."""
    stsb, qnli = (load_glue_task(name, glue_dir, "", with_test=False) for name in ("stsb", "qnli"))
    similar, questions = stsb.dev["STS-B"], qnli.dev["QNLI"]
    answers = qnli.kind.labels.index("entailment")
    answered = [pair for pair, label in zip(questions.texts, questions.labels, strict=True) if label == answers]
    answered = answered[:QUESTIONS]
    sentences = np.array([sentence for _, sentence in answered])  # one may answer several questions
    yield "| model | similarity | search | mean cosine to the original |\n| --- | ---: | ---: | ---: |"
    original = None
    for model in models:
        vectors = unit_vectors(model, [*similar.texts, *answered])
        original = vectors if original is None else original
        of_similar, of_answered = np.split(vectors, [len(similar)])
        similarity = spearmanr(of_similar.prod(axis=1).sum(axis=-1), similar.labels).statistic
        nearest = (of_answered[:, 0] @ of_answered[:, 1].T).argmax(axis=1)
        search, cosine = np.mean(sentences[nearest] == sentences), (vectors * original).sum(axis=-1).mean()
        yield f"| {model} | {100 * similarity:.1f} | {100 * search:.1f} | {cosine:.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("glue_dir", type=Path)
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()
    for line in table(args.glue_dir, args.models):
        print(line, flush=True)


if __name__ == "__main__":
    main()
