"""`attribute` on a pretrained transformer, DINOv2-small, against its own log-odds.

Needs PyTorch and the package `transformers`, which downloads the weights.
"""

import cv2
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LinearRegression, Ridge
from transformers import Dinov2ForImageClassification

import ropml
from ropml.synthetic import draw_retina

IMAGE_COUNT, IMAGE_SIZE = 80, 140

if __name__ == "__main__":
    traits = np.random.default_rng(0).uniform(size=(IMAGE_COUNT, 2))
    concepts = pd.DataFrame(traits, columns=["tortuosity", "dilation"])
    photos = [
        cv2.resize(draw_retina(*row, seed).photo, (IMAGE_SIZE,) * 2, interpolation=cv2.INTER_AREA)
        for seed, row in enumerate(traits)
    ]
    images = (np.stack(photos).transpose(0, 3, 1, 2).astype(np.float32) - 115) / 58
    severity, test = 8 * (traits.mean(axis=1) - 0.5), np.arange(IMAGE_COUNT) % 2 == 0

    # The head reads the class token and the mean of the patches.
    model = Dinov2ForImageClassification.from_pretrained(
        "facebook/dinov2-small", num_labels=1, use_kernels=False
    )
    with torch.no_grad():
        tokens = model.dinov2(torch.tensor(images)).last_hidden_state
    features = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy()
    head = Ridge(10).fit(features[~test], severity[~test])
    model.classifier.load_state_dict(
        {"weight": torch.tensor(head.coef_[None]), "bias": torch.tensor([head.intercept_])}
    )
    regression = LinearRegression().fit(traits[test], head.predict(features[test]))
    print("True effects:", (regression.coef_ * concepts[~test].std()).round(3).to_dict())

    layers = ["encoder.layer.5", "encoder.layer.10", "encoder.layer.11", "dinov2.layernorm"]
    result = ropml.attribute(model, images, concepts, layers, severity > 0, test)
    print("Class tokens:", result.vectors.token_layouts)
    columns = ["layer", "pooling", "concept", "effect", "fidelity", "faithful"]
    print(result.scores.query("label == 1")[columns].round(3).to_string(index=False))
