"""The stages of pipelines/segmenter, which trains the vessel and disc networks."""

from pathlib import Path

PREPARED = Path("out/prepared")
INDEX = PREPARED / "index.csv"
VESSELS = Path("out/vessels.keras")
WEIGHTS = Path("out/segmenter.keras")
EVALUATION = Path("out/evaluation")
METRICS = EVALUATION / "metrics.json"
LOSSES = {name: Path(f"out/{name}.losses.json") for name in ("vessels", "disc")}
