"""Settings presets: training on the public datasets, and fine-tuning the bundled weights."""

from typing import Any

from ropml.segmentation.bundled_weights import LATEST_NAME
from ropml.settings import Settings
from ropml.stages.segmenter.evaluate import SegmenterEvaluateSettings
from ropml.stages.segmenter.prepare import PrepareSettings
from ropml.stages.segmenter.train import SegmenterTrainSettings

SECTIONS: dict[str, type[Settings]] = {
    "prepare": PrepareSettings,
    "vessels": SegmenterTrainSettings,
    "disc": SegmenterTrainSettings,
    "evaluate": SegmenterEvaluateSettings,
}
Preset = dict[str, dict[str, Any]]


def _define_hvdropdb_source(prefix: str, kind: str) -> dict[str, str]:
    photos, masks = f"hvdropdb/**/{prefix}_images/*", f"../{prefix}_masks/{{name}}.*"
    return {"photos": photos, "masks": masks, "kind": kind}


PUBLIC_SOURCES = {
    "chase": {
        "photos": "chase-db1/**/Image_*.jpg",
        "masks": "{name}_1stHO.png",
        "child": r"Image_\d+",
    },
    "hrf": {"photos": "hrf/**/images/*", "masks": "../manual1/{name}.*"},
    "fives": {
        "photos": ["fives/**/Original/*", "fives/images/*"],
        "masks": ["../Ground truth/{name}.*", "../masks/{name}.*"],
        "held_out": True,
    },
    "retcam": _define_hvdropdb_source("Ret[Cc]am_Vessels", "strokes"),
    "neo": _define_hvdropdb_source("Neo_Vessels", "strokes"),
    "retcam_disc": _define_hvdropdb_source("Ret[Cc]am_OpticDisc", "disc"),
    "neo_disc": _define_hvdropdb_source("Neo_OpticDisc", "disc"),
}
RANDOM_START_PRESET: Preset = {
    "prepare": {"sources": PUBLIC_SOURCES, "synthetic": 160},
    "vessels": {
        "steps": 60_000,
        "batch_size": 4,
        "shares": {"chase": 1.2, "hrf": 0.8, "retcam": 1.1, "neo": 1.5, "synthetic": 0.9},
        "precision": "auto",
    },
    "disc": {"steps": 12_000, "shares": {"synthetic_disc": 0.7}, "precision": "auto"},
}


def build_fine_tuning_preset(source: dict[str, Any]) -> Preset:
    """Include synthetic retinas, for the widths and high curvatures that `source` may lack."""
    frozen_settings = {"start": LATEST_NAME, "steps": 0, "learning_rate": 3e-4}
    trained_section = "disc" if source["kind"] == "disc" else "vessels"
    batch_size = 8 if trained_section == "disc" else 4
    prepare = {"sources": {"own": source}, "synthetic": 40, "validation": 0.2, "test": 0.2}
    return {
        "prepare": prepare,
        "vessels": frozen_settings,
        "disc": frozen_settings,
        trained_section: frozen_settings | {"steps": 3000, "batch_size": batch_size},
    }
