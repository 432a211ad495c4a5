"""A model's forward pass as an ONNX file, for any batch and length."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn
from transformers import PreTrainedModel

from .examples import Inputs
from .heads import Head

OPSET = 18  # the oldest that PyTorch's exporter writes, and so the one that most runtimes read


class _Outputs(nn.Module):
    def __init__(self, model: PreTrainedModel, head: Head) -> None:
        super().__init__()
        self.model, self.names = model, list(head.outputs)

    def forward(self, inputs: Inputs) -> list[Tensor]:
        outputs = self.model(**inputs, return_dict=True)
        return [outputs[name] for name in self.names]


def write_graph(model: PreTrainedModel, head: Head, example: Inputs, path: Path) -> list[str]:
    """Returns the names of the learned chunker's nodes."""
    shapes = {name: dict.fromkeys(range(len(head.axes_of(name))), torch.export.Dim.DYNAMIC) for name in example}
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _Outputs(model, head).eval(),
            kwargs={"inputs": example},
            input_names=list(example),
            output_names=list(head.outputs),
            dynamic_shapes={"inputs": shapes},
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    for value in (*graph.inputs, *graph.outputs):
        assert value.name is not None and value.shape is not None
        value.shape = value.shape.copy()
        for axis, name in enumerate(head.outputs.get(value.name) or head.axes_of(value.name)):
            value.shape[axis] = name
    of_chunker = [str(node.name) for node in graph if ".chunker" in node.metadata_props.get("namespace", "")]
    for node in graph.all_nodes():
        node.metadata_props.clear()  # it holds stack traces, with the paths of the exporting machine
    program.save(path)
    return of_chunker


def write_int8(source: Path, path: Path, spared: list[str]) -> None:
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


def open_graph(path: Path, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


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
