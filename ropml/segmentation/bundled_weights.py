"""The segmenter weights in the package, by the names that params.yaml uses.

Stored studies refer to these names, so a name's file never changes. Retrained weights get a new
file and a new name, and keep the ONNX graphs that the segmenter pipeline embeds in that file.
"""

from pathlib import Path

WEIGHTS_BY_NAME = {
    f"bundled-v{version}": Path(__file__).with_name(f"segmenter-v{version}.keras")
    for version in (1, 2)
}
*_, LATEST_NAME = WEIGHTS_BY_NAME
BUNDLED_WEIGHTS = WEIGHTS_BY_NAME[LATEST_NAME]
UNVERSIONED_NAME = "bundled"  # ropml 0.1.0 wrote this for version 1
# These files embed no ONNX graphs, and their checksums must not change, so the graphs are separate.
GRAPH_PREFIXES_BY_CHECKSUM = {
    "e2e7ce8a8004156b730085aeb5cc947ddb0f0decc694e2d541d0a20e583fef82": "segmenter-v1",
    "c4503b48ee602d01558600498c1f4a92bd1f4fa9888271e8776f11b4d9f8e4f6": "segmenter-v2",
}


def find_bundled_weights(name: str) -> Path | None:
    """Return the file that `name` denotes, or None if it is not the name of bundled weights."""
    return WEIGHTS_BY_NAME.get("bundled-v1" if name == UNVERSIONED_NAME else name)
