"""A small language with contractions, and a parser that has learned it."""

import random
import string

from transformers import BertConfig, BertModel, BertTokenizer

import dacbert

NOUNS, VERBS = ("dog", "cat", "baker", "bird", "sailor", "horse"), ("see", "hear", "follow", "feed")


def sentence(chance, number):
    """`The dogs don't see a cat du park.` As in French, `du` stands for two words that do not spell it."""
    subject, verb, thing, place = (chance.choice(words) for words in (NOUNS, VERBS, NOUNS, NOUNS))
    is_negated, has_place, is_plural = (chance.random() < 0.5 for _ in range(3))
    at = 5 if is_negated else 3
    number_of = "Number=Plur" if is_plural else "Number=Sing"
    words = [("The", "the", "DET", "_", 2, "det"), (subject + "s" * is_plural, subject, "NOUN", number_of, at, "nsubj")]
    words += [("do", "do", "AUX", "_", at, "aux"), ("n't", "not", "PART", "_", at, "advmod")] * is_negated
    words += [(verb, verb, "VERB", "_", 0, "root"), ("a", "a", "DET", "_", at + 2, "det")]
    words += [(thing, thing, "NOUN", "Number=Sing", at, "obj")]
    if has_place:
        words += [("de", "de", "ADP", "_", at + 5, "case"), ("le", "le", "DET", "_", at + 5, "det")]
        words += [(place, place, "NOUN", "Number=Sing", at + 2, "nmod:poss")]
    words += [(".", ".", "PUNCT", "_", at, "punct")]
    lines = []
    for n, (form, lemma, upos, feats, head, deprel) in enumerate(words, start=1):
        if token := {"do": "don't", "de": "du"}.get(form):
            lines.append(f"{n}-{n + 1}\t{token}" + "\t_" * 8)
        misc = "SpaceAfter=No" if n == len(words) - 1 else "_"
        lines.append(f"{n}\t{form}\t{lemma}\t{upos}\t_\t{feats}\t{head}\t{deprel}\t_\t{misc}")
    text = " ".join(word[0] for word in words).replace("do n't", "don't").replace("de le", "du").replace(" .", ".")
    return "\n".join(["# newpar"] * (number % 3 == 0) + [f"# sent_id = s{number}", f"# text = {text}", *lines, "\n"])


def treebank(count, seed=0):
    chance = random.Random(seed)
    return "".join(sentence(chance, number) for number in range(count))


def save_encoder(folder):
    pieces = [*NOUNS, *VERBS, "the", "don", "du", *string.ascii_lowercase, *string.punctuation]
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces, *(f"##{c}" for c in string.ascii_lowercase)]
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(names), max_position_embeddings=64, **shape)).save_pretrained(folder)
    BertTokenizer(vocab={name: number for number, name in enumerate(names)}).save_pretrained(folder)
    return folder


def train_parser(folder):
    folder.mkdir()
    (folder / "xy_toy-ud-train.conllu").write_text(treebank(200))
    (folder / "dev.conllu").write_text(treebank(30, seed=1))
    files = folder / "xy_toy-ud-train.conllu", folder / "dev.conllu"
    flags = {"task_kind": "parse", "num_train_epochs": 12, "per_device_train_batch_size": 8, "use_cpu": True}
    dacbert.finetune(save_encoder(folder / "encoder"), *files, output_dir=folder / "parser", quiet=True, **flags)
