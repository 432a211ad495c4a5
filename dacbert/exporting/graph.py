# FORWARDER
from typing import Any

from inference_dacbert.export import Graph
from inference_dacbert.export import open_graph as open_graph


def write_graph(model: Any, head: Any, example: Any, path: Any) -> None:
    Graph(model, head).write(example, path)
