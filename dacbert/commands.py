"""The commands: what each is for, and the function that does it. Nothing is imported until one is chosen."""

from dataclasses import dataclass, is_dataclass
from pkgutil import resolve_name
from typing import Any, get_type_hints


@dataclass(frozen=True)
class Command:
    """
    Args:
        entry: The function, as `module:name`. It gets one of each dataclass that its parameters are annotated with.
        about: The top of the help.
        usual: The flags that `--help` shows, if it is not to show them all.
        argument: The flag that is given without its name.
        kinds: Where the annotations do not say, the names of the dataclasses, or of a tuple of them.
        has_recipe: The function gets the flags themselves, and lays them over a recipe's.
    """

    summary: str
    entry: str
    about: str
    usual: str = ""
    argument: str = ""
    kinds: tuple[str, ...] = ()
    has_recipe: bool = False

    def flag_classes(self) -> list[Any]:
        if not self.kinds:
            hints = get_type_hints(resolve_name(self.entry))
            return [hint for name, hint in hints.items() if name != "return" and is_dataclass(hint)]
        found = map(resolve_name, self.kinds)
        return [kind for named in found for kind in ([named] if isinstance(named, type) else named)]


_TEXT = "train_file validation_file dataset_name text_column_name max_words language"
_SWEEP = "learning_rate num_train_epochs per_device_train_batch_size seed use_cpu output_dir overwrite_output_dir"
_ROWS = "model_name_or_path input_file output_file text_column_names max_seq_length use_cpu bf16"

COMMANDS = {
    "demo": Command(
        "train a small model in minutes, and see the syntax it learned",
        "dacbert.demo.run:run_demo",
        """Train a small encoder in a few minutes on a CPU, and see the syntax that it has learned: its dependency tree
        for a sentence, and its score on held-out text beside an untrained model's. It needs no data and no Hub.
        $ dacbert demo
        $ dacbert demo --train_file my_text/""",
    ),
    "doctor": Command(
        "check that this machine is fit for a run, and time it",
        "dacbert.doctor.checkup:run_doctor",
        """Check that this machine is fit for a long run, and measure its speed. It needs no network, no parser and no
        data. The exit status is 1 if a check fails.
        $ dacbert doctor""",
    ),
    "prepare": Command(
        "parse a corpus, build its vocabulary and pack it into rows",
        "training_dacbert.pretraining.run:prepare_ahead",
        """Parse a corpus, train its vocabulary and pack it into rows of tokens. Pretraining does this by itself.
        Prepare ahead to keep a GPU from waiting for the parser, or to share the rows. The same command resumes.
        $ dacbert prepare --recipe syntax-tiny --train_file my_text/ --output_dir rows""",
        f"recipe model_name_or_path syntax_loss {_TEXT} parser vocab_size cased tokenizer_name max_seq_length "
        "output_dir dry_run preprocessing_num_workers",
        kinds=("training_dacbert.pretraining.settings:PREPARE_FLAGS",),
        has_recipe=True,
    ),
    "pretrain": Command(
        "pretrain an encoder, or teach syntax to a pretrained one",
        "dacbert.watched_run:run_pretrain",
        """Pretrain an encoder from scratch, or teach syntax to a pretrained one. The same command resumes a stopped
        run. The recommended recipes are syntax-tiny, for minutes on a CPU, syntax-small, and syntax, for a day on a
        GPU: the model learns to predict dependency trees, and then needs no parser. tiny, small and paper train DACBERT
        as published, and best-tiny, best-small and best a tuned DACBERT with a learned chunker.
        $ dacbert pretrain --recipe syntax-tiny --train_file my_text/ --output_dir out
        $ dacbert pretrain --model_name_or_path out --train_file more/ --budget 10m --output_dir further""",
        f"recipe model_name_or_path syntax_loss {_TEXT} prepared_dir budget max_steps learning_rate total_batch_size "
        "per_device_train_batch_size seed use_cpu output_dir dry_run overwrite_output_dir push_to_hub",
        kinds=("training_dacbert.pretraining.settings:PRETRAIN_FLAGS",),
        has_recipe=True,
    ),
    "add-chunker": Command(
        "put a learned chunker into a DACBERT, so that it needs no parser",
        "training_dacbert.pretraining.chunker:add_chunker",
        """Copy a DACBERT checkpoint with a learned chunker in it, so that it no longer needs spaCy. DACBERT reads
        chunks, which are phrases such as a subject with its verb. The chunker is a small network that finds them.
        $ dacbert add-chunker --model_name_or_path out --chunker_name_or_path chunker --output_dir standalone""",
    ),
    "glue": Command(
        "fine-tune and score encoders on GLUE",
        "training_dacbert.finetuning.sweep:run_sweep",
        """Fine-tune and score encoders on GLUE, with the DACBERT paper's settings. Run the same command again to
        resume, or to add models, tasks and seeds. For a task of your own, use `dacbert finetune`.
        $ dacbert glue --model_name_or_path out --task_name rte mrpc --output_dir scores""",
        f"model_name_or_path variants ablate task_name data_dir max_train_samples {_SWEEP} do_predict",
        kinds=(
            "training_dacbert.finetuning.arguments:GlueArguments",
            "training_dacbert.finetuning.arguments:FinetuningArguments",
        ),
    ),
    "probe": Command(
        "measure how much syntax each frozen layer of an encoder holds",
        "analysis.probe_study:run_probe",
        """Measure how much syntax each layer of an encoder holds. The encoder stays frozen, while small classifiers
        learn to read word classes, heads and relations from it. An untrained copy is scored too, as a control.
        $ dacbert probe --model_name_or_path out --treebank UD_English-EWT --output_dir probes""",
        "model_name_or_path last_only no_control use_cpu treebank max_train_samples max_eval_samples skip_broken "
        "output_dir overwrite_output_dir",
    ),
    "finetune": Command(
        "fine-tune encoders on your own classes, tags, roles or trees",
        "training_dacbert.finetuning.sweep:run_sweep",
        """Fine-tune and score encoders on your own task: classes or scores for texts, tags for words, semantic
        roles, or with --task_kind parse, dependency trees. Each model's best run is saved. Run the same command again
        to resume, or to add models and seeds.
        $ dacbert finetune --model_name_or_path out --train_file a.csv --validation_file b.csv --output_dir classifier
        $ dacbert finetune --model_name_or_path out --train_file a.conll --validation_file b.conll --output_dir tags""",
        "model_name_or_path variants train_file validation_file test_file text_column_names label_column_name "
        f"task_kind multi_label metric_name max_seq_length {_SWEEP}",
        kinds=(
            "training_dacbert.finetuning.arguments:OwnTaskArguments",
            "training_dacbert.finetuning.arguments:SuitedArguments",
        ),
    ),
    "predict": Command(
        "label a file with a fine-tuned model",
        "inference_dacbert.predict:run_predict",
        """Label each row of a file with a fine-tuned model: a class or a score for its text, tags for its words,
        semantic roles, or its trees. The predictions keep the input's order and columns.
        $ dacbert predict --model_name_or_path parser --input_file new.txt --output_file new.conllu
        $ dacbert predict --model_name_or_path tagger --input_file new.txt --output_file tags.jsonl""",
        f"{_ROWS} split_at_spaces all_probabilities",
    ),
    "embed": Command(
        "write a vector for each text in a file, from any encoder",
        "inference_dacbert.embed:run_embed",
        """Write a vector for each line or row of a file, from any encoder. A sentence-transformers model keeps its own
        pooling and normalisation.
        $ dacbert embed --model_name_or_path out --input_file new.txt --output_file vectors.npy""",
        f"{_ROWS} prompt pooling normalize",
    ),
    "export": Command(
        "export a checkpoint to ONNX, checked against the model",
        "inference_dacbert.export:run_export",
        """Export a model to ONNX, with its tokenizer and config, so that it runs without PyTorch. The graph is checked
        against the model before it is written.
        $ dacbert export --model_name_or_path out --output_dir onnx""",
    ),
    "norms": Command(
        "measure tree complexity, and correlate it with vector norms",
        "analysis.norm_study:run_norms",
        """Measure how complex a treebank's trees are, by mean dependency distance (MDD) and mean hierarchical distance
        (MHD). With models, also correlate those with the norms of each layer's vectors, beside an untrained copy's.
        $ dacbert norms --treebank UD_English-PUD --model_name_or_path out --output_dir norms""",
        "treebank convention parser skip_broken model_name_or_path all_checkpoints no_control use_cpu output_dir "
        "overwrite_output_dir",
    ),
    "rank": Command(
        "order sentences for annotators, or find errors in a treebank",
        "analysis.rank:run_rank",
        """Split sentences between expert and novice annotators: by a parser's confidence, with its trees filled in, or
        by how complex their trees are likely to be. Or review a treebank: list the words whose annotation looks wrong.
        $ dacbert rank --parser parser --input_file new.txt --output_dir batches
        $ dacbert rank --fit_on UD_English-PUD --input_file new.txt --output_dir batches
        $ dacbert rank --review --input_file my_treebank.conllu --output_dir review""",
        "input_file sentence_per_line skip_broken parser fit_on ranker model_name_or_path metric review experts "
        "novices expert_share output_dir output_format overwrite_output_dir",
    ),
    "explain": Command(
        "show a text's chunks, and what each submodel attends to",
        "analysis.explain:run_explain",
        """Show how a DACBERT reads a text or a pair of texts: its chunks, which are phrases such as a subject with its
        verb, and the attention that each token receives in each submodel.
        $ dacbert explain 'The cat chased a mouse.' --model_name_or_path out""",
        argument="text",
    ),
    "blimp": Command(
        "score masked language models on minimal pairs",
        "analysis.minimal_pairs:run_blimp",
        """Score masked language models on BLiMP: how often they prefer a grammatical sentence to an ungrammatical one
        that differs by a word or two. Chance is 50%.
        $ dacbert blimp --model_name_or_path out --max_pairs 100""",
    ),
    "compare": Command(
        "train several variants over seeds, and report the differences",
        "dacbert.comparison.runs:run_compare",
        """Train several variants of a model with the same data, vocabulary and budget, evaluate each over seeds, and
        report the differences. Run the same command again, or on other machines, to resume.
        $ dacbert compare comparisons/syntax.yaml --output_dir comparison""",
        argument="file",
    ),
    "push": Command(
        "upload a checkpoint or a prepared data set to the Hub",
        "model_cards.publish:run_push",
        """Upload a checkpoint or prepared data to the Hugging Face Hub, with a card that is made from its own run. Log
        in first with `hf auth login`, or set HF_TOKEN.
        $ dacbert push out --hub_model_id me/my-encoder --license apache-2.0 --dry_run""",
        argument="folder",
    ),
}
