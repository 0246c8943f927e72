import pytest

from ropml.classifier.settings import (
    ClassifierSettings,
    TuneSettings,
    get_reference,
    list_candidates,
)


@pytest.mark.parametrize(
    ("changes", "maps_per_epoch", "expected_epochs"),
    [
        ({}, 300, 7),
        ({}, 3000, 4),
        ({}, 10**6, 4),
        ({"least_gain": 0}, 300, 9),
        ({"patience_maps": 10**6}, 3000, 7),
        ({"patience": None}, 3000, None),
    ],
)
def test_should_stop_early_when_the_loss_stops_improving(changes, maps_per_epoch, expected_epochs):
    losses, settings = [0.9, 0.5, 0.6, 0.498, *[0.6] * 9], ClassifierSettings(**changes)
    stops = (
        epoch
        for epoch in range(len(losses))
        if settings.should_stop_early(losses[:epoch], maps_per_epoch)
    )
    assert next(stops, None) == expected_epochs


def test_weights_file_and_frozen_layer_apply_only_to_their_network():
    classifier = ClassifierSettings(network="ResNet50", weights="own.h5", frozen_through="conv4")
    tune = TuneSettings(networks=["ResNet50", "VGG16", "VGG16"], inputs=["colour"], reference=True)
    models = [*list_candidates(classifier, tune), get_reference(classifier, tune)]
    assert [(s.network, s.input, s.weights, s.frozen_through) for s in models] == [
        ("ResNet50", "colour", "own.h5", "conv4"),
        ("VGG16", "colour", "auto", "auto"),
        ("inception_v1", "vessels", "auto", "auto"),
    ]


@pytest.mark.parametrize("weights", ["auto", "weights/inception-v1.onnx"])
def test_reference_keeps_the_weights_from_init_when_the_network_changes(weights):
    classifier = ClassifierSettings(network="facebook/dinov2-small", weights=weights)
    tune = TuneSettings(reference=True, inception_weights="weights/inception-v1.onnx")
    assert [settings.weights for settings in list_candidates(classifier, tune)] == ["auto"]
    assert get_reference(classifier, tune).weights == "weights/inception-v1.onnx"


@pytest.mark.parametrize(
    "changes", [{"network": "VGG16"}, {"input": "fused"}, {"input_size": 320}, {"fine_tune": False}]
)
def test_reference_is_trained_whenever_the_classifier_departs_from_it(changes):
    tune = TuneSettings(reference=True)
    assert get_reference(ClassifierSettings(), tune) is None
    assert get_reference(ClassifierSettings(**changes), tune) == ClassifierSettings()
    assert get_reference(ClassifierSettings(**changes), TuneSettings()) is None  # a stored study


@pytest.mark.parametrize(
    ("changes", "has_bfloat16", "expected"),
    [
        ({}, True, "mixed_bfloat16"),
        ({}, False, "float32"),
        ({"precision": "auto"}, True, "float32"),  # a stored study
        ({"frozen_through": "auto"}, True, "float32"),
        ({"fine_tune": False}, True, "float32"),
    ],
)
def test_fastest_precision_is_bfloat16_for_all_layers(changes, has_bfloat16, expected, monkeypatch):
    monkeypatch.setattr("ropml.classifier.settings.has_fast_bfloat16", lambda: has_bfloat16)
    settings = ClassifierSettings(**{"precision": "fastest", "frozen_through": None} | changes)
    assert settings.resolve_precision("cpu") == expected
