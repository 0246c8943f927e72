"""The ONNX graphs of a segmenter's two U-Nets, which run without Keras."""

from pathlib import Path

from ropml.files import compute_checksum
from ropml.onnx_conversion import convert_model
from ropml.onnx_networks import read_embedded_graph
from ropml.segmentation.bundled_weights import GRAPH_PREFIXES_BY_CHECKSUM

NETWORK_NAMES = ("vessels", "disc")


def read_graphs(weights_path: Path) -> dict[str, bytes]:
    """Return the serialized graphs of a .keras file by name: none if it was saved without them."""
    if prefix := GRAPH_PREFIXES_BY_CHECKSUM.get(compute_checksum(weights_path)):
        return {
            name: Path(__file__).with_name(f"{prefix}-{name}.onnx").read_bytes()
            for name in NETWORK_NAMES
        }
    graphs = {
        name: graph for name in NETWORK_NAMES if (graph := read_embedded_graph(weights_path, name))
    }
    return graphs if len(graphs) == len(NETWORK_NAMES) else {}


def convert_networks(weights_path: Path) -> dict[str, bytes]:
    """Convert a .keras file's networks to serialized graphs. Use `call_with_tensorflow`."""
    from ropml.segmentation.network import load_networks

    return {
        network.name: convert_model(network).SerializeToString()
        for network in load_networks(weights_path)
    }
