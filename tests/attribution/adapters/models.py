"""Models that are written once, and built with the same weights in NumPy, Keras and PyTorch."""

from types import SimpleNamespace

import keras
import numpy as np
from scipy import special


class NumpyBuilder:
    """The float64 reference. `offsets` are added to the outputs of the named layers."""

    ops = SimpleNamespace(**vars(np), softmax=special.softmax, sigmoid=special.expit)

    def __init__(self, offsets=None):
        self.offsets, self.outputs = offsets or {}, {}

    def create_dense(self, kernel):
        return lambda x: x @ kernel

    def create_conv(self, kernel):
        def convolve(x):
            padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
            return np.einsum("nhwcij,ijck->nhwk", windows, kernel)

        return convolve

    def create_identity(self):
        return lambda x: x

    def average_positions(self, x):
        return x.mean((1, 2))

    def build_model(self, forward, layers):
        def wrap_layer(name, layer):
            def call_layer(x):
                self.outputs[name] = layer(x)
                return self.outputs[name] + self.offsets.get(name, 0)

            return call_layer

        wrapped = SimpleNamespace(**{name: wrap_layer(name, layers[name]) for name in layers})
        return lambda images: forward(wrapped, images.astype(float))


class KerasBuilder:
    ops = keras.ops

    def create_dense(self, kernel):
        return self._set_kernel(keras.layers.Dense(kernel.shape[-1], use_bias=False), kernel)

    def create_conv(self, kernel):
        layer = keras.layers.Conv2D(kernel.shape[-1], 3, padding="same", use_bias=False)
        return self._set_kernel(layer, kernel)

    def create_identity(self):
        return keras.layers.Identity()

    def average_positions(self, x):
        return keras.ops.mean(x, (1, 2))

    def build_model(self, forward, layers):
        class Model(keras.Model):
            def call(self, images):
                return forward(self, images)

        model = Model()
        for name, layer in layers.items():
            layer.name = name
            setattr(model, name, layer)
        model.built = True
        return model

    def _set_kernel(self, layer, kernel):
        layer.kernel_initializer = keras.initializers.Zeros()
        layer.build((None, *kernel.shape[:-1]))
        layer.set_weights([kernel])
        return layer


class TorchBuilder:
    def __init__(self, torch):
        self.ops = torch

    def create_dense(self, kernel):
        return self._set_kernel(self.ops.nn.Linear(*kernel.shape, bias=False), kernel.T)

    def create_conv(self, kernel):
        layer = self.ops.nn.Conv2d(*kernel.shape[2:], 3, padding=1, bias=False)
        return self._set_kernel(layer, kernel.transpose(3, 2, 0, 1))

    def create_identity(self):
        return self.ops.nn.Identity()

    def average_positions(self, x):
        return x.mean((2, 3))

    def build_model(self, forward, layers):
        class Model(self.ops.nn.ModuleDict):
            def forward(self, images):
                return forward(self, images)

        return Model(layers)

    def _set_kernel(self, layer, kernel):
        layer.load_state_dict({"weight": self.ops.tensor(kernel)})
        return layer


def build_convolutional_model(builder, activate=lambda ops, x: x, class_count=3):
    """A network with a skip connection around `inner`. `activate` maps the logits to the output."""
    rng, ops = np.random.default_rng(0), builder.ops
    layers = {
        "stem": builder.create_conv(rng.normal(0, 0.2, (3, 3, 3, 6))),
        "inner": builder.create_identity(),
        "branch": builder.create_conv(rng.normal(0, 0.2, (3, 3, 6, 6))),
        "features": builder.create_identity(),
        "unused": builder.create_identity(),
        "twice": builder.create_identity(),
        "head": builder.create_dense(rng.normal(size=(6, class_count))),
    }

    def forward(layers, images):
        x = ops.tanh(layers.stem(images))
        layers.unused(x)
        x = layers.twice(layers.twice(x))
        x = layers.features(x + ops.tanh(layers.branch(layers.inner(x))))
        return activate(ops, layers.head(builder.average_positions(x)))

    return builder.build_model(forward, layers)


PATCH_COUNT, TOKEN_SIZE = 16, 8
READOUTS = {  # from the tokens to the head's input
    "class_token": lambda ops, x: x[:, 0],
    "class_token_and_patches": lambda ops, x: x[:, 0] - ops.flip(ops.mean(x[:, 1:], 1), (1,)),
    "mean": lambda ops, x: ops.mean(x, 1),
}


def build_transformer(builder, readout="class_token"):
    """Two attention blocks over 16 one-pixel patches, after a class token, with a single logit."""
    rng, ops = np.random.default_rng(0), builder.ops
    layers = {"embed": builder.create_dense(rng.normal(0, 0.2, (3, TOKEN_SIZE)))}
    for block in ("block1", "block2"):
        for name in ("query", "key", "value"):
            kernel = rng.normal(0, 0.5, (TOKEN_SIZE, TOKEN_SIZE))
            layers[f"{block}_{name}"] = builder.create_dense(kernel)
        layers[block] = builder.create_identity()
    layers["head"] = builder.create_dense(rng.normal(size=(TOKEN_SIZE, 1)))

    def forward(layers, images):
        patches = layers.embed(ops.reshape(images, (-1, PATCH_COUNT, 3)))
        x = ops.concatenate([0.1 * ops.ones_like(patches[:, :1]), patches], 1)
        for block in ("block1", "block2"):
            query, key, value = (
                getattr(layers, f"{block}_{name}")(x) for name in ("query", "key", "value")
            )
            weights = ops.softmax(query @ ops.swapaxes(key, 1, 2) / TOKEN_SIZE, -1)
            x = getattr(layers, block)(x + ops.tanh(weights @ value))
        return layers.head(READOUTS[readout](ops, x))

    return builder.build_model(forward, layers)
