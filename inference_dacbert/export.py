"""A checkpoint as an ONNX graph, with its tokenizer and config. It is kept only if it gives the model's outputs."""

import json
import logging
import shlex
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxscript.optimizer import optimize_ir
from tokenizers import normalizers
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.finding import GRAPH_NAME, unusable
from base_dacbert.devices import refuse_launcher
from base_dacbert.encoder import Encoder, parser_of
from base_dacbert.errors import InputError, first_line
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.pooling import Pooling, modules_of
from modeling_dacbert.remote_code_dacbert import public_name
from tasks_dacbert.kinds import kind_of_model
from tasks_dacbert.task import Head, tidying

from .predict import trained_length
from .runner import ExportedModel

logger = logging.getLogger(__name__)

Batch = dict[str, Tensor]

VECTORS = "sentence_embedding"
OPSET = 18  # the oldest that PyTorch's exporter writes, and so the one that most runtimes read
FAST_OPSET = 23  # for int8. It has attention and GELU as single operations
TOLERANCE = 1e-4  # times the largest output, where that is above 1
INT8_WARNING = 0.2

# One batch to record the graph on, and batches of other shapes to check it on.
_RECORDED = ["Davis had seen Mason in the bar.", "It rained.", "She gave the old map to a man who was very busy."]
_LONG = "While the crew slept below, the captain, who had not trusted the chart, turned the ship towards the coast. "
_CHECKED: list[list[Any]] = [
    ["Yes"],
    [""],
    ["Prices fell in March, but nobody could say why.", "Go!", "The cat is on the mat.", "42", "We want to leave."],
    [("Who wrote the letter?", "The letter was written by her brother."), ("Is it late?", "No.")],
    [_LONG * 12, "A short one."],
]
_MOST_TOKENS = 300  # past the usual training length, and still quick


def _as_choices(inputs: Batch) -> Batch:
    """One more choice than rows, so that the checked batches have other numbers of them."""
    return {name: torch.stack([rows.roll(n, 0) for n in range(len(rows) + 1)], dim=1) for name, rows in inputs.items()}


_PER_TOKEN = ("batch", "tokens")
ENCODER = Head("encoder", "", transformers.AutoModel, {"last_hidden_state": _PER_TOKEN})
SENTENCES = Head("sentence encoder", "", transformers.AutoModel, ENCODER.outputs | {VECTORS: ("batch",)})
MASKED_TOKENS = Head("masked tokens", "ForMaskedLM", transformers.AutoModelForMaskedLM, {"logits": _PER_TOKEN})
_OTHER_HEADS = [  # than those of the kinds of task
    MASKED_TOKENS,
    Head(
        "question answering",
        "ForQuestionAnswering",
        transformers.AutoModelForQuestionAnswering,
        {"start_logits": _PER_TOKEN, "end_logits": _PER_TOKEN},
    ),
    Head(
        "multiple choice",
        "ForMultipleChoice",
        transformers.AutoModelForMultipleChoice,
        {"logits": ("batch", "choices")},
        token_axes=("batch", "choices", "tokens"),
        example=_as_choices,
    ),
    ENCODER,
]


@dataclass
class ExportArguments:
    model_name_or_path: str = HfArg(help="The checkpoint: a folder or a Hub name.")
    output_dir: str = HfArg(help="Gets model.onnx, the tokenizer and the config.")
    encoder_only: bool = HfArg(default=False, help="Leave out the head or, where there is none, the pooling.")
    int8: bool = HfArg(default=False, help="Quantise the weights: a smaller file, whose outputs differ a little.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")


@dataclass(frozen=True)
class ExportResult:
    """An exported model.

    Args:
        path: The ONNX file. The tokenizer and the config are beside it.
        inputs: The graph's inputs, all int64, with their axes.
        outputs: The graph's outputs, with their axes.
        difference: The largest difference between ONNX Runtime and the model on the check's texts, before quantising.
        int8_error: The quantised graph's error on those texts, relative to the norm of the outputs.
        max_length: The tokens at which the tokenizer cuts a text, if it does.
    """

    path: Path
    head: str
    inputs: dict[str, list[str | int]]
    outputs: dict[str, list[str | int]]
    difference: float
    int8_error: float | None
    max_length: int | None

    def __repr__(self) -> str:
        lines = [f"Exported to {self.path} ({self.head})."]
        for title, values in (("Inputs", self.inputs), ("Outputs", self.outputs)):
            shapes = (f"{name} ({', '.join(map(str, axes))})" for name, axes in values.items())
            lines.append(f"{title}: {', '.join(shapes)}")
        if self.max_length:
            lines.append(f"The tokenizer cuts at {self.max_length:,} tokens, and gives the rest as `overflowing`.")
        lines.append(
            f"On texts of other lengths, ONNX Runtime differs from the model by at most {self.difference:.1e}."
        )
        if self.int8_error is not None:
            lines.append(f"After quantising to int8, its outputs differ by {self.int8_error:.1%} of their norm.")
        return "\n".join(lines)


class Graph(nn.Module):
    """A model's forward pass, with the outputs that its head names."""

    def __init__(self, model: PreTrainedModel, head: Head, pooling: Pooling | None = None) -> None:
        super().__init__()
        self.model, self.head, self.pooling = model, head, pooling
        self.eval()

    def forward(self, inputs: Batch) -> list[Tensor]:
        outputs = dict(self.model(**inputs, return_dict=True))
        if self.pooling:
            outputs[VECTORS] = self.pooling(outputs["last_hidden_state"], inputs["attention_mask"])
        return [outputs[name] for name in self.head.outputs]

    def write(self, example: Batch, path: Path, opset: int = OPSET) -> list[str]:
        """For any batch and length. Returns the names of the learned chunker's nodes."""
        axes = dict.fromkeys(example, self.head.token_axes) | self.head.further_inputs | self.head.outputs
        shapes = {name: dict.fromkeys(range(len(axes[name])), torch.export.Dim.DYNAMIC) for name in example}
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                self,
                kwargs={"inputs": example},
                input_names=list(example),
                output_names=list(self.head.outputs),
                dynamic_shapes={"inputs": shapes},
                opset_version=opset,
                optimize=False,  # it would fuse rotary positions into an operation that takes only one row
                verbose=False,
            )
            assert program is not None
            optimize_ir(program.model)
        graph = program.model.graph
        for value in (*graph.inputs, *graph.outputs):
            assert value.name is not None and value.shape is not None
            value.shape = value.shape.copy()
            for axis, name in enumerate(axes[value.name]):
                value.shape[axis] = name
        of_chunker = [str(node.name) for node in graph if ".chunker" in node.metadata_props.get("namespace", "")]
        for node in graph.all_nodes():
            node.metadata_props.clear()  # it holds stack traces, with the paths of the exporting machine
        program.save(path)
        return of_chunker

    def outputs_beside(self, path: Path, batches: list[Batch]) -> tuple[np.ndarray, np.ndarray]:
        """The model's and the file's, on all the batches."""
        exported, expected, found = ExportedModel(path), [], []
        for inputs in batches:
            with torch.no_grad():
                expected += [values.numpy().ravel() for values in self(inputs)]
            found += [values.numpy().ravel() for values in exported(**inputs).values()]
        return np.concatenate(expected), np.concatenate(found)


def run_export(args: ExportArguments) -> ExportResult:
    refuse_launcher()
    folder = OutputFolder(args.output_dir, "export", args.overwrite_output_dir)
    if (folder.path / "model.safetensors").exists() or folder.path.resolve() == Path(args.model_name_or_path).resolve():
        raise InputError(
            f"--output_dir {folder.path} holds a checkpoint. Choose a new folder, such as {folder.path}/onnx"
        )
    folder.check()
    encoder = Encoder.open(args.model_name_or_path)
    graph, max_length = _open(encoder, args.encoder_only)
    logger.info(f"Exporting {encoder.name} ({graph.head.name}). This takes a minute or so.")
    longest = min(_MOST_TOKENS, encoder.position_limit or _MOST_TOKENS)
    options = {"padding": True, "truncation": True, "max_length": longest, "verbose": False, "return_tensors": "pt"}
    recorded, *checked = (graph.head.example(dict(encoder.tokenizer(t, **options))) for t in (_RECORDED, *_CHECKED))

    with tempfile.TemporaryDirectory() as unchecked:
        path, int8_error = Path(unchecked, GRAPH_NAME), None
        try:
            of_chunker = graph.write(recorded, path, FAST_OPSET if args.int8 else OPSET)
        except torch.onnx.OnnxExporterError as error:
            raise InputError(f"PyTorch cannot export {encoder.name}: {first_line(error.__cause__ or error)}") from error
        difference = _checked_difference(*graph.outputs_beside(path, checked))
        notes = {"model": public_name(encoder.name), "fingerprint": encoder.fingerprint, "head": graph.head.name}
        with folder.writing(**notes, int8=args.int8, difference=difference) as scratch:
            if args.int8:
                _write_int8(path, scratch / GRAPH_NAME, spared=of_chunker)
                expected, found = graph.outputs_beside(scratch / GRAPH_NAME, checked)
                int8_error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
            else:
                for part in Path(unchecked).iterdir():  # a graph of over 2 GB has its weights beside it
                    shutil.copyfile(part, scratch / part.name)
            _save_companions(graph, encoder.tokenizer, max_length, scratch)

    session = ExportedModel(path := folder.path / GRAPH_NAME).session
    inputs, outputs = ({v.name: v.shape for v in values} for values in (session.get_inputs(), session.get_outputs()))
    result = ExportResult(path, graph.head.name, inputs, outputs, difference, int8_error, max_length)
    logger.info(repr(result))
    _advise(result, encoder.name)
    return result


def _open(encoder: Encoder, encoder_only: bool) -> tuple[Graph, int | None]:
    """With the length to cut a text at: where `predict` or `embed` does, and else only where the model must."""
    encoder.require_masked_lm()
    if control := getattr(encoder.config, "chunk_control", None):
        raise unusable(encoder.name, f"it is an experiment's control (--chunk_control {control}), and does not export")
    kind = kind_of_model(encoder.architecture, encoder.finetuning.kind if encoder.finetuning else None)
    if encoder_only == bool(kind) and modules_of(encoder.name):  # without a task's head, the pooling is what remains
        encoder.tokenizer.padding_side = "right"
        return Graph(encoder.load(), SENTENCES, encoder.pooling()), encoder.usual_length
    others = (head for head in _OTHER_HEADS if encoder.architecture.endswith(head.architecture))
    head = ENCODER if encoder_only else kind.HEAD if kind else next(others)
    model, missing = encoder.load_noting_new(head.loader)
    if missing and head is MASKED_TOKENS:  # many an encoder's config still names the class that it was pretrained as
        return _open(encoder, encoder_only=True)
    if missing and head is not ENCODER:
        raise unusable(encoder.name, f"its head lacks {min(missing)}. Give --encoder_only to export it without one")
    cuts = kind and not (kind.HAS_WORDS or encoder_only)
    return Graph(model, head), trained_length(encoder) if cuts else encoder.position_limit


def _checked_difference(expected: np.ndarray, found: np.ndarray) -> float:
    if not np.isfinite(expected).all():
        raise InputError("the model gives outputs that are not finite, so nothing was written")
    difference = float(np.abs(found - expected).max())
    if not difference <= TOLERANCE * max(1, np.abs(expected).max()):
        raise InputError(f"the exported graph differs from the model by {difference:.1e}, so nothing was written")
    return difference


def _write_int8(source: Path, path: Path, spared: list[str]) -> None:
    """Weights become int8, and activations are quantised at run time."""
    graph = onnx.load(source)
    del graph.graph.value_info[:]  # the quantiser transposes some weights, and would stumble on their old shapes
    with _quietly():
        quantize_dynamic(
            graph,
            path,
            op_types_to_quantize=["MatMul", "Gather"],
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # or sums overflow on processors without VNNI
            nodes_to_exclude=spared,
            use_external_data_format=source.with_suffix(".onnx.data").exists(),
        )


def _save_companions(graph: Graph, tokenizer: Any, max_length: int | None, folder: Path) -> None:
    """`tokenizer.json` tidies a text as `predict` and `embed` do, pads and cuts, so that `tokenizers` alone will do."""
    config = graph.model.config.to_diff_dict() | {"architectures": [type(graph.model).__name__]}
    if not parser_of(tokenizer):
        config.pop("auto_map", None)
        steps = list[normalizers.Normalizer]()
        if graph.pooling:
            steps += [normalizers.Prepend(graph.pooling.prompt)] if graph.pooling.prompt else []
            steps += [normalizers.Lowercase()] if graph.pooling.settings.do_lower_case else []
        tokenizer = tidying(tokenizer, *steps)
    backend = tokenizer.backend_tokenizer
    backend.enable_padding(
        direction=tokenizer.padding_side, pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token
    )
    if max_length:
        tokenizer.model_max_length = max_length
        backend.enable_truncation(max_length)
    else:
        backend.no_truncation()
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def _advise(result: ExportResult, source: str) -> None:
    if "chunk_lengths" in result.inputs:
        logger.warning(
            "This graph takes chunk_lengths, which come from the checkpoint's tokenizer and need spaCy. To be rid of "
            f"both, run `dacbert add-chunker --model_name_or_path {shlex.quote(source)} --chunker_name_or_path CHUNKER "
            "--output_dir NEW`, and export NEW."
        )
    if "syntax_ids" in result.inputs:
        logger.warning("This graph takes syntax_ids, which come from the checkpoint's tokenizer and need spaCy.")
    if result.int8_error is not None and not result.int8_error <= INT8_WARNING:
        logger.warning("int8 changes this model's outputs a lot. Score it on your own data before you use it.")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser warn of things that a user cannot change."""
    with ExitStack() as undo, warnings.catch_warnings(action="ignore"):
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        if not logging.root.handlers:  # the quantiser logs through the root logger, which would then get one for good
            logging.root.addHandler(handler := logging.NullHandler())
            undo.callback(logging.root.removeHandler, handler)
        yield
