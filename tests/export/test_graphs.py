"""The exported graphs against ropml's own steps, without training a network."""

import cv2
import numpy as np
import onnx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from ropml.classifier.decision_rules import DecisionRules, OperatingPoint
from ropml.classifier.inputs import FUSED_MEASURES, InputSpec, to_network_batch
from ropml.classifier.saved import InitialWeights, ModelCard
from ropml.errors import CheckFailed
from ropml.export.classifier_graph import prepare_image
from ropml.export.graph_builder import GraphBuilder
from ropml.export.graphs import INPUTS, build_graphs, collect_inputs
from ropml.export.numpy_tanh import compute_tanh
from ropml.export.segmenter_graph import (
    PADDED_SIZE,
    _build_vessel_input,
    _render_vessels,
    _select_components,
)
from ropml.export.verification import ReferenceCase, load_graph, verify_graph
from ropml.inference.vessel_mapper import VesselMapper
from ropml.inference.view_policy import ViewPolicy
from ropml.segmentation import Segmenter, find_frame
from ropml.segmentation.bundled_weights import BUNDLED_WEIGHTS
from ropml.segmentation.centrelines import MIN_CONFIDENT_PIXELS, draw_dashes, trace_vessels
from ropml.segmentation.contrast import build_vessel_input
from ropml.segmentation.graphs import read_graphs
from ropml.synthetic import CLASSES, draw_retina

SIZE = 70
RULES = DecisionRules(
    classes=CLASSES,
    sensitivity=0.95,
    operating_points={
        "pre-plus or worse": OperatingPoint(class_indices=[1, 2], threshold=0.45, patient_count=9),
        "plus": OperatingPoint(class_indices=[2], threshold=0.25, patient_count=9),
    },
    coverage=0.9,
    conformal_thresholds=[0.25, 0.25, 0.15],
)


def run_graph(model, inputs):
    return load_graph(model.SerializeToString())(inputs)


def create_card(kind="vessels", augmentation_count=1, ordered=True):
    return ModelCard(
        network="linear",
        input=kind,
        input_size=SIZE,
        test_time_augmentations=augmentation_count,
        classes=CLASSES,
        ordered=ordered,
        synthetic=True,
        start=InitialWeights(kind="random"),
        training_set="",
        segmenter_sha256="",
        device="cpu",
        precision="float32",
        thresholds=[0.6, 0.35, 0.05],
    )


def create_linear_network(kernel, bias):
    """Return a network with SECRET in its names and metadata."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 18], doc_string: "SECRET">
        SECRET (float[N, S, S, C] SECRET_image) => (float[N, 3] SECRET_logits) {
            SECRET_rows = Flatten(SECRET_image)
            SECRET_logits = Gemm(SECRET_rows, SECRET_kernel, SECRET_bias)
        }"""
    )
    model.graph.node[0].name = model.graph.node[1].doc_string = "/home/SECRET"
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array, np.float32), name)
        for name, array in (("SECRET_kernel", kernel), ("SECRET_bias", bias))
    )
    return model


def draw_inputs(seed, measures=(5.0, np.nan, 100.0, 0.0, 1.1)):
    planes = np.random.default_rng(seed).integers(0, 256, (640, 640, 4), np.uint8)
    return {"photo": planes[..., :3], "vessel_map": planes[..., 3], "measures": np.array(measures)}


def prepare_expected(spec, inputs):
    measures = dict(zip(FUSED_MEASURES, inputs["measures"], strict=True))
    return to_network_batch(spec.prepare(inputs["vessel_map"], inputs["photo"], measures)[None])[0]


@settings(max_examples=8)
@given(st.integers(64, 640), st.lists(st.floats(0, 25) | st.just(np.nan), min_size=5, max_size=5))
@example(64, [np.nan] * 5)
@example(224, [4.0, 0.02, 2.0, 0.01, 1.2])
@example(320, [np.inf] * 5)
def test_prepare_image_equals_the_input_spec(size, measures):
    spec, builder, inputs = InputSpec("fused", size), GraphBuilder(), draw_inputs(size, measures)
    tensors = {name: builder.add_input(name, *INPUTS[name]) for name in inputs}
    builder.add_output("image", prepare_image(spec, tensors), spec.shape, "")
    actual = run_graph(builder.build_model("test", ""), inputs)["image"]
    np.testing.assert_array_equal(actual, prepare_expected(spec, inputs))


@pytest.mark.parametrize(("kind", "count"), [("vessels", 2), ("colour", 4), ("fused", 8)])
def test_classifier_graph_averages_logits_over_augmentations(kind, count):
    card, inputs = create_card(kind, count), draw_inputs(0)
    image = prepare_expected(card.input_spec, inputs)
    kernel = np.random.default_rng(1).normal(0, 1e-4, (image.size, 3))
    views = [image, image[:, ::-1], image[::-1], image[::-1, ::-1]]
    views += [view.transpose(1, 0, 2) for view in views]
    expected = softmax(np.mean([view.ravel() @ kernel for view in views[:count]], axis=0))
    (model,) = build_graphs(create_linear_network(kernel, np.zeros(3)), card, None).values()
    onnx.checker.check_model(model, full_check=True)
    outputs = run_graph(model, inputs)
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)
    assert outputs.keys() == {"probabilities", "predicted", "flagged", "severity"}
    assert b"SECRET" not in model.SerializeToString()


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ([0.8, 0.1, 0.1], ["normal", [1, 0, 1], 2.2, [0, 0], [1, 0, 0], "normal"]),
        ([0.4, 0.5, 0.1], ["pre-plus", [0, 1, 1], 3.8, [1, 0], [1, 1, 0], "uncertain, refer"]),
        ([0.1, 0.2, 0.7], ["plus", [0, 0, 1], 7.4, [1, 1], [0, 0, 1], "plus"]),
    ],
)
def test_classifier_graph_applies_thresholds_and_rules(probabilities, expected):
    network = create_linear_network(np.zeros((3 * SIZE**2, 3)), np.log(probabilities))
    (model,) = build_graphs(network, create_card(), RULES).values()
    _, *outputs = (value.tolist() for value in run_graph(model, draw_inputs(0)).values())
    assert outputs == [*expected[:2], pytest.approx(expected[2]), *expected[3:]]


def test_verify_graph_rejects_other_probabilities_and_decisions(tmp_path):
    card, path = create_card(ordered=False), tmp_path / "classifier.onnx"
    network = create_linear_network(np.zeros((3 * SIZE**2, 3)), np.log([0.8, 0.1, 0.1]))
    onnx.save_model(build_graphs(network, card, RULES)[path.name], path)
    cases = [ReferenceCase(draw_inputs(0), np.array([0.8, 0.1, 0.1]))]
    assert verify_graph(path, cases, card, RULES)["probability_difference"] < 1e-6
    with pytest.raises(CheckFailed, match="flagged"):
        verify_graph(path, cases, card.model_copy(update={"thresholds": [0.9] * 3}), RULES)
    cases.append(ReferenceCase(draw_inputs(0), np.array([0.7998, 0.1002, 0.1])))
    with pytest.raises(CheckFailed, match=r"probability_difference is 0\.0002"):
        verify_graph(path, cases, card, RULES)


@pytest.mark.parametrize("density", [0, 0.2, 0.42])  # the last gives long, winding components
def test_select_components_equals_opencv(density):
    generator, builder = np.random.default_rng(0), GraphBuilder()
    mask = np.pad(generator.random((PADDED_SIZE - 4,) * 2) < density, 2)
    inputs = {"mask": mask.ravel(), "votes": mask.ravel() & (generator.random(mask.size) < 0.8)}
    tensors = [builder.add_input(name, bool, [mask.size], "") for name in inputs]
    builder.add_output("retained", _select_components(*tensors), [mask.size], "")
    labels = cv2.connectedComponents(mask.view(np.uint8))[1].ravel()
    expected = (np.bincount(labels, inputs["votes"]) >= MIN_CONFIDENT_PIXELS)[labels]
    actual = run_graph(builder.build_model("test", ""), inputs)["retained"]
    np.testing.assert_array_equal(actual, expected)


def test_build_vessel_input_equals_ropml(is_avx2):
    photo, builder = draw_retina(0.5, 0.5, seed=1).photo, GraphBuilder()
    frame = find_frame(photo)
    inputs = {"photo": frame.to_working(photo), "retina_mask": frame.retina_mask}
    pixels, mask = (builder.add_input(name, *INPUTS[name]) for name in inputs)
    image = _build_vessel_input(pixels, mask.cast(np.float32).reshape(640, 640, 1))
    builder.add_output("image", image, (640, 640, 3), "")
    actual = run_graph(builder.build_model("test", ""), inputs)["image"]
    expected = build_vessel_input(*inputs.values())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0 if is_avx2 else 1e-3)


def test_render_vessels_equals_ropml(is_avx2):
    noise = np.random.default_rng(0).normal(0, 30, (600, 600)).astype(np.float32)
    ridges = np.pad(np.exp(-(cv2.GaussianBlur(noise, (0, 0), 5) ** 2) * 20), 20)
    expected, dashes = trace_vessels(ridges / 2, ridges)
    draw_dashes(expected, dashes, 1.0, 0, 0)
    inputs, builder = (
        {"coverage": ridges[..., None] / 2, "ridges": ridges[..., None]},
        GraphBuilder(),
    )
    tensors = [builder.add_input(name, np.float32, (640, 640, 1), "") for name in inputs]
    builder.add_output("vessels", _render_vessels(*tensors), (640, 640), "")
    actual = run_graph(builder.build_model("test", ""), inputs)["vessels"].clip(max=1)
    assert len(dashes) > 10_000
    # A float64 result can lie at a float32 rounding tie, and a ridge at a threshold.
    differences = np.abs(actual - expected)
    assert np.count_nonzero(differences > (0 if is_avx2 else 1e-2)) < (20 if is_avx2 else 400)


def test_compute_tanh_equals_numpy():
    values, builder = (
        np.random.default_rng(0).uniform(-12, 12, 10**6).astype(np.float32),
        GraphBuilder(),
    )
    builder.add_output(
        "y", compute_tanh(builder.add_input("x", np.float32, [None], "")), [None], ""
    )
    actual, expected = (
        run_graph(builder.build_model("test", ""), {"x": values})["y"],
        np.tanh(values),
    )
    np.testing.assert_array_max_ulp(actual, expected, 2)
    is_tabulated = (np.abs(values) > 0.125) & (np.abs(values) < 4)
    assert np.count_nonzero((actual != expected) & is_tabulated) < 10


def test_segmenter_graph_gives_the_vessel_map_in_both_orientations(is_avx2):
    card = create_card("fused")
    network = create_linear_network(np.zeros((9 * SIZE**2, 3)), np.zeros(3))
    vessel_network = onnx.load_from_string(read_graphs(BUNDLED_WEIGHTS)["vessels"])
    model = build_graphs(network, card, None, vessel_network, True)["segmenter.onnx"]
    onnx.checker.check_model(model, full_check=True)
    photo = draw_retina(tortuosity=0.8, dilation=0.1, seed=5).photo
    mapper = VesselMapper(Segmenter(), ViewPolicy(False, False, mirror_equivariant=True))
    vessel_maps = mapper.map_photos([(photo, None), (photo[:, ::-1].copy(), None)])
    assert {item.is_mirrored for item in vessel_maps} == {False, True}
    for vessel_map in vessel_maps:
        actual = run_graph(model, collect_inputs(vessel_map, {}))["vessel_map"]
        assert np.count_nonzero(actual != vessel_map.pixels) <= (1 if is_avx2 else 100)
