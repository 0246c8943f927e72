"""The adapter for a `torch.nn.Module`, which runs eagerly with forward hooks."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ropml.attribution.adapters.base import (
    BaseAdapter,
    ModelArrays,
    get_layer_outputs,
    get_single_output,
    make_shape_error,
    raise_if_disconnected,
    shuffle_kernels,
)
from ropml.attribution.adapters.layer_paths import find_layer
from ropml.attribution.adapters.logits import LOGITS_HINT, classify_output
from ropml.attribution.adapters.protocol import Site
from ropml.attribution.adapters.pytorch_layout import (
    PROBE_BATCH_SIZES,
    OutputLayout,
    find_batch_axis,
    get_required_channel_axis,
    has_colours_last,
    infer_channel_axis,
)
from ropml.attribution.adapters.pytorch_operations import ActivationRecorder, describe_node
from ropml.errors import InputError

# What PyTorch and model libraries raise for an input of the wrong shape.
SHAPE_ERRORS = (AssertionError, IndexError, RuntimeError, TypeError, ValueError)
KERNEL_TYPES = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)


class PyTorchAdapter(BaseAdapter):
    """Implements `ModelAdapter` in evaluation mode, on the model's own device and in its dtype."""

    def __init__(
        self,
        model: nn.Module,
        sites: Sequence[Site],
        labels: Iterable[int],
        shuffle_seed: int | None = None,
    ) -> None:
        self.module = _unwrap_module(model)
        super().__init__(model, sites, labels, self.module.modules(), torch)
        # A wrapper prefixes the paths, and users may name a layer with or without this prefix.
        layers_by_path = dict(model.named_modules(remove_duplicate=False))
        del layers_by_path[""]
        self.layers = {name: find_layer(layers_by_path, name, ".") for name, _ in sites}
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in self.layers.values()):
            raise InputError(
                "`layers` are TorchScript modules, which support no forward hooks. Pass the "
                "original torch.nn.Module."
            )
        self.weight_overrides = (
            {} if shuffle_seed is None else _shuffle_parameters(self.module, shuffle_seed)
        )
        # `_probe_layouts` sets these two.
        self.transposes_images = False
        self.layer_axes: dict[str, tuple[int, int]] = {}  # the batch axis and the channel axis

    @staticmethod
    def iterate_weights(model: nn.Module) -> Iterator[np.ndarray]:
        for tensor in _find_tensors(model.state_dict()):
            yield tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy()

    def run_model(self, images: np.ndarray, with_gradients: bool) -> ModelArrays:
        image_count = len(images)
        if image_count == 1:  # a model that calls squeeze() would drop the batch axis
            images = images[[0, 0]]
        with _use_evaluation_mode(self.module), torch.inference_mode(False), torch.enable_grad():
            if not self.layer_axes:
                self._probe_layouts(images)
            output, logits, activations, gradients = self._run_passes(images, with_gradients)

        def to_array(tensor: torch.Tensor) -> np.ndarray:
            return tensor[:image_count].detach().float().cpu().numpy()

        return (
            to_array(output),
            to_array(logits),
            [*map(to_array, activations)],
            [*map(to_array, gradients)],
        )

    def _run_passes(self, images: np.ndarray, with_gradients: bool) -> ModelArrays:
        with ActivationRecorder() as recorder:
            output, layer_outputs = self._call_model(images)
        if output.grad_fn is None:
            raise_if_disconnected(dict.fromkeys(self.layers))
        output_type = classify_output(output.grad_fn, output.shape, describe_node)
        activation = output_type.activation
        scores = output if activation is None else recorder.inputs.get(activation)
        if scores is None:
            raise InputError(
                "The final activation of `model` runs in compiled code, where its input is "
                f"inaccessible. {LOGITS_HINT}"
            )
        logits = self._compute_logits(scores.float(), output_type)

        def compute_gradients(logit_index: int) -> dict[str, torch.Tensor]:
            gradients = torch.autograd.grad(
                logits[:, logit_index].sum(), layer_outputs, retain_graph=True, allow_unused=True
            )
            raise_if_disconnected(gradients)
            return self._to_channels_last(gradients)

        logit_gradients = [
            compute_gradients(index) for index in range(logits.shape[1] if with_gradients else 0)
        ]
        activations = self._to_channels_last(layer_outputs)
        return output, logits, *self._pool_sites(activations, logit_gradients)

    def _call_model(self, images: np.ndarray) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """Return the model's output and each layer's."""
        layer_outputs: dict[str, list[torch.Tensor]] = {name: [] for name in self.layers}

        def record_output(name: str, output: Any) -> Any:
            def record_tensor(tensor: torch.Tensor) -> torch.Tensor:
                # The first copy excludes the skip connections around a layer that returns its
                # input. The second protects the first from an in-place operation, such as a ReLU.
                with torch.enable_grad():
                    layer_outputs[name].append(tensor.clone().requires_grad_())
                    return layer_outputs[name][-1].clone()

            return _replace_first_tensor(output, record_tensor)

        # Detached parameters get no gradient, and `functional_call` restores the originals.
        parameters = {name: value.detach() for name, value in self.module.named_parameters()}
        reference = next(
            (value for value in parameters.values() if value.is_floating_point()), torch.zeros(0)
        )
        batch = torch.tensor(images).to(reference)
        if self.transposes_images:
            batch = batch.permute(0, 3, 1, 2).contiguous()
        hooks = [(layer, partial(record_output, name)) for name, layer in self.layers.items()]
        with _attach_forward_hooks(hooks):
            try:
                # The graph starts at the images, so it includes the operations before `layers`.
                output = torch.func.functional_call(
                    self.module, parameters | self.weight_overrides, batch.requires_grad_().clone()
                )
            except SHAPE_ERRORS as error:
                raise make_shape_error(images.shape, error) from error
        if isinstance(output, Mapping):  # as from a Hugging Face model
            output = output.get("logits", output)
        outputs = _find_tensors(getattr(output, "logits", output))
        return get_single_output(outputs), get_layer_outputs(layer_outputs)

    def _probe_layouts(self, images: np.ndarray) -> None:
        """Find whether the model needs channels-first images, and each layer's axes."""
        try:
            self.layer_axes = self._find_layer_axes(images)
        except InputError as error:
            if not (isinstance(error.__cause__, SHAPE_ERRORS) and has_colours_last(images.shape)):
                raise
            self.transposes_images = True
            self.layer_axes = self._find_layer_axes(images)

    def _find_layer_axes(self, images: np.ndarray) -> dict[str, tuple[int, int]]:
        previous_layouts: dict[str, OutputLayout | None] = {}
        history: list[OutputLayout | None] = []

        def record_layout(channel_axis: int, output: Any) -> None:
            if (tensors := _find_tensors(output)) and tensors[0].ndim > 2:
                history.append(OutputLayout(tuple(tensors[0].shape), channel_axis))

        def record_previous_layout(name: str, output: Any) -> None:
            previous_layouts[name] = history[-1]

        hooks = [
            (module, partial(record_layout, axis))
            for module in self.module.modules()
            if (axis := get_required_channel_axis(module))
        ]
        hooks += [
            (layer, partial(record_previous_layout, name)) for name, layer in self.layers.items()
        ]
        shapes = []
        with _attach_forward_hooks(hooks):
            for batch_size in PROBE_BATCH_SIZES:
                history.append(None)
                _, layer_outputs = self._call_model(images[[0] * batch_size])
                shapes.append({name: tuple(tensor.shape) for name, tensor in layer_outputs.items()})
        axes = {}
        for name, shape in shapes[-1].items():
            batch_axis = find_batch_axis(name, [layer_shapes[name] for layer_shapes in shapes])
            is_channels_last = batch_axis or len(shape) < 3
            channel_axis = (
                -1 if is_channels_last else infer_channel_axis(shape, previous_layouts[name])
            )
            axes[name] = batch_axis, channel_axis
        return axes

    def _to_channels_last(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return `tensors` as float32, with the images first and the channels last."""
        return {
            name: tensors[name].detach().float().movedim(batch_axis, 0).movedim(channel_axis, -1)
            for name, (batch_axis, channel_axis) in self.layer_axes.items()
        }


def _unwrap_module(model: nn.Module) -> nn.Module:
    """Remove data parallelism and compilation, which run the hooks several times or never."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrap_module(model.module)
    return _unwrap_module(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _shuffle_parameters(model: nn.Module, seed: int) -> dict[str, torch.Tensor]:
    """Permute each kernel in Keras's axis order, so that equal weights get equal permutations."""
    kernel_ids = {id(layer.weight) for layer in model.modules() if isinstance(layer, KERNEL_TYPES)}
    parameters = {name: value for name, value in model.named_parameters() if value.ndim > 1}
    shuffled = {name: value.detach().clone() for name, value in parameters.items()}
    views = [
        tensor.permute(*range(2, tensor.ndim), 1, 0)
        if id(parameters[name]) in kernel_ids
        else tensor
        for name, tensor in shuffled.items()
    ]
    arrays = shuffle_kernels((view.cpu().double().numpy() for view in views), seed)
    for view, array in zip(views, arrays, strict=True):
        view.copy_(torch.from_numpy(array))
    return shuffled


def _find_tensors(structure: Any) -> list[torch.Tensor]:
    if isinstance(structure, torch.Tensor):
        return [structure]
    values = list(structure.values()) if isinstance(structure, Mapping) else structure
    if not isinstance(values, list | tuple):
        return []
    return [tensor for value in values for tensor in _find_tensors(value)]


def _replace_first_tensor(output: Any, replace: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Apply `replace` to a tensor, or to the first element of a tuple, list or dict.

    By convention that element is the hidden state, and the others are attention weights or caches.
    """
    if isinstance(output, torch.Tensor):
        return replace(output)
    if not (isinstance(output, dict | list | tuple) and output):
        return output
    if isinstance(output, tuple):
        elements = (_replace_first_tensor(output[0], replace), *output[1:])
        return getattr(output, "_make", tuple)(elements)
    output, key = copy.copy(output), next(iter(output)) if isinstance(output, dict) else 0
    output[key] = _replace_first_tensor(output[key], replace)
    return output


@contextmanager
def _attach_forward_hooks(hooks: Iterable[tuple[nn.Module, Callable[..., Any]]]) -> Iterator[None]:
    """Call each hook with its module's output. A result other than None replaces the output."""
    with ExitStack() as stack:
        for module, hook in hooks:
            stack.enter_context(
                module.register_forward_hook(lambda _, __, output, hook=hook: hook(output))
            )
        yield


@contextmanager
def _use_evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Disable dropout and batch statistics, then restore each submodule's own mode."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        model.train(modes[0][1])  # a model may override `train`
        for module, was_training in modes:
            module.training = was_training
