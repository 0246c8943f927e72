"""Training and segmentation speed on one GPU, against torchvision, on synthetic retinas.

    KERAS_BACKEND=jax python benchmarks/gpu.py --weights inception-v1-9.onnx [PART ...]

It needs Keras, JAX, PyTorch and torchvision, but not TensorFlow.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import repeat

import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from ropml.batching import split_into_batches
from ropml.classifier.backbones.inception_weights import read_onnx
from ropml.classifier.inputs import InputSpec
from ropml.classifier.settings import ClassifierSettings, Hyperparameters
from ropml.runtime.processor import query_gpu
from ropml.synthetic import CLASSES, SyntheticSettings, draw_cohort, draw_retina

BATCH_SIZE, FOLD_COUNT = 32, 5
DEFAULT_DEVICE_BYTES = 4 * 2**30
# The `paper` profile of ropml.stages.params, which would import every stage's libraries.
PAPER = ClassifierSettings(
    frozen_through=None, fit_head_first=False, optimizer="sgd", epochs=100, patience=None
)
PAPER_HYPERPARAMETERS = Hyperparameters(learning_rate=1e-4, head_penalty=1, label_smoothing=0)


def draw_map(tortuosity, dilation, seed):
    vessels = draw_retina(tortuosity, dilation, seed).vessels
    return InputSpec().prepare(np.pad(np.uint8(255 * vessels), ((80, 80), (0, 0))))


def draw_maps(map_count):
    plan = draw_cohort(SyntheticSettings(infants=map_count, photographs=1, seed=21))
    traits = plan[["tortuosity", "dilation", "seed"]].itertuples(index=False)
    maps = Parallel(-1)(delayed(draw_map)(*row) for row in traits)
    return np.stack(maps), plan.label.map(CLASSES.index).to_numpy(int)


def create_trainer(maps, labels, settings, directory):
    from ropml.classifier.devices import choose_device
    from ropml.classifier.registry import build_network
    from ropml.classifier.training import Trainer

    device, weights = choose_device(options.device), read_onnx(options.weights)
    model = build_network(settings.network, weights, 3, 0, settings.resolve_precision(device))
    folds = np.arange(len(maps)) % FOLD_COUNT
    # The CPU takes the GPU's code path, and so does a GPU whose free memory is unknown.
    max_device_bytes = query_gpu().free_bytes // 4 or DEFAULT_DEVICE_BYTES
    return Trainer(model, maps, labels, folds, settings, Path(directory), device, max_device_bytes)


def cross_validate(trainer, hyperparameters, epoch_count):
    """Return the out-of-fold AUC for plus, after the last epoch."""
    logits = np.empty((len(trainer.labels), 3))
    for fold in range(FOLD_COUNT):
        logits[trainer.folds == fold] = trainer.fit(fold, hyperparameters, epoch_count).logits[-1]
    return roc_auc_score(trainer.labels == 2, softmax(logits, axis=1)[:, 2])


def time_paper_profile(maps, labels, directory):
    start = perf_counter()
    trainer = create_trainer(maps, labels, PAPER, directory)
    auc = cross_validate(trainer, PAPER_HYPERPARAMETERS, options.epochs)
    print(f"paper: {FOLD_COUNT} folds in {perf_counter() - start:.0f} s; AUC for plus {auc:.3f}")
    count = min(5, options.epochs)
    fit = partial(trainer.fit, None, PAPER_HYPERPARAMETERS, count)
    seconds = min(repeat(fit, number=1, repeat=min(3, count)))
    print(f"ropml, all layers: {count * len(maps) / seconds:.0f} images per second")


def time_torchvision(maps, labels, _):
    """Time GoogLeNet with GPU-resident data, cuDNN tuning, no auxiliary heads or loss sync."""
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    device = "cpu" if options.device == "cpu" else "cuda"
    images, targets = torch.tensor(maps, device=device), torch.tensor(labels, device=device)
    for layout in (torch.contiguous_format, torch.channels_last):
        model = torchvision.models.googlenet(num_classes=3, aux_logits=False, init_weights=False)
        model.to(device, memory_format=layout)
        optimizer = torch.optim.SGD(model.parameters(), 1e-4)

        def train_epoch(model=model, optimizer=optimizer, layout=layout):
            for rows in torch.randperm(len(maps), device=device).split(BATCH_SIZE):
                batch = (images[rows, None] / 255).expand(-1, 3, -1, -1)
                with torch.autocast(device, torch.bfloat16):  # which needs no loss scaling
                    logits = model(batch.contiguous(memory_format=layout))
                    loss = torch.nn.functional.cross_entropy(logits, targets[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            return loss.item()

        seconds = min(repeat(train_epoch, number=1, repeat=3))
        print(f"torchvision, {layout}: {len(maps) / seconds:.0f} images per second")


def time_standard_profile(maps, labels, directory):
    """Time the frozen layers, the last layer's joint fits, and the reference's fine-tuning."""
    start = perf_counter()
    trainer = create_trainer(maps, labels, ClassifierSettings(), directory)
    print(f"standard: {type(trainer.feed).__name__} ready in {perf_counter() - start:.0f} s")
    for penalty in (100, 300):  # the first trial also compiles
        start = perf_counter()
        trainer.validate_heads([(fold,) for fold in range(FOLD_COUNT)], penalty)
        print(f"standard: {FOLD_COUNT} heads together in {perf_counter() - start:.1f} s")
        start = perf_counter()
        hyperparameters = Hyperparameters(
            learning_rate=1e-5, head_penalty=penalty, label_smoothing=0
        )
        auc = cross_validate(trainer, hyperparameters, min(trainer.settings.epochs, options.epochs))
        print(f"reference: a trial in {perf_counter() - start:.1f} s; AUC for plus {auc:.3f}")


def time_segmenter(*_):
    from ropml.parallel import map_in_threads
    from ropml.segmentation import Segmenter

    segmenter = Segmenter(use_keras=True)
    photos = [draw_retina(0.5, 0.5, seed).photo for seed in range(min(96, options.maps))]
    for size in (1, 8):
        batches = list(split_into_batches(photos, size))
        times = repeat(
            lambda batches=batches: map_in_threads(segmenter.segment_batch, batches, ""), number=1
        )
        print(
            f"segmenter, batches of {size}: {len(photos) / min(times):.0f} photographs per second"
        )


PARTS = {
    "torchvision": time_torchvision,
    "paper": time_paper_profile,
    "standard": time_standard_profile,
    "segmenter": time_segmenter,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--maps", type=int, default=3000)
    parser.add_argument("--epochs", type=int, default=PAPER.epochs)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    options = parser.parse_args()
    cohort = draw_maps(options.maps)
    for part in options.parts:
        with TemporaryDirectory() as cache_directory:
            PARTS[part](*cohort, cache_directory)
