"""CPU time of `attribute` on Inception-V1, as a ratio to one forward pass and to Xplique."""

import argparse
import time

import numpy as np
import pandas as pd

import ropml
from ropml.batching import split_into_batches
from ropml.classifier.architecture import INCEPTION_PROBE_LAYERS
from ropml.measures import CATALOGUE
from ropml.study.concepts import get_clinical_signs

CLASS_COUNT, BATCH_SIZE = 3, 16


def measure_cpu_time(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def run_forward_pass(model, images):
    """Includes tracing, as the time of `attribute` does."""
    for batch in split_into_batches(images, BATCH_SIZE):
        model.predict_on_batch(batch.astype(np.float32))


def time_xplique(model, images, labels, test, attribution, layer):
    """Return Xplique's seconds to fit and to score one concept, and (Xplique, ropml) TCAV pairs.

    Xplique repeats both for every concept. It has no pooling, so one vector per concept is counted,
    where ropml fits two. Its tracing is not counted.
    """
    from xplique.concepts import Cav, Tcav

    images, concept = images.astype(np.float32), attribution.vectors.concepts[0]
    fit_seconds, _ = measure_cpu_time(
        Cav(model, layer, batch_size=BATCH_SIZE).fit, *np.array_split(images[~test], 2)
    )
    scorer = Tcav(model, layer, batch_size=BATCH_SIZE)
    vector = attribution.vectors.directions[layer, "avg"][0]  # the same at every position
    scores = attribution.scores.set_index(["layer", "pooling", "concept", "label"])["tcav"]
    seconds, pairs = [], []
    for label in range(CLASS_COUNT):
        class_images = images[test & (labels == label)]
        class_seconds, score = measure_cpu_time(scorer.score, class_images, label, vector)
        seconds.append(class_seconds)
        pairs.append((score, scores[layer, "avg", concept, label]))
    return fit_seconds, CLASS_COUNT * min(seconds), pairs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", type=int, default=150)
    parser.add_argument("--test", type=int, default=150, help="each takes 3 backward passes")
    parser.add_argument("--concepts", type=int, default=30, help="up to 143")
    parser.add_argument("--layers", nargs="+", default=INCEPTION_PROBE_LAYERS)
    parser.add_argument("--xplique", action="store_true", help="it must be installed")
    options = parser.parse_args()
    rng, rows = np.random.default_rng(0), np.arange(options.fit + options.test)
    model = ropml.inception_v1(weights=None, classes=CLASS_COUNT)
    images = rng.integers(0, 256, (len(rows), 224, 224, 3), np.uint8)
    labels, test = rows % CLASS_COUNT, rows >= options.fit
    names = list(CATALOGUE)[: options.concepts]
    concepts = pd.DataFrame({name: rng.normal(size=len(rows)) for name in names})

    forward_seconds, _ = measure_cpu_time(run_forward_pass, model, images)
    arguments = model, images, concepts, options.layers, labels, test
    seconds, result = measure_cpu_time(
        ropml.attribute, *arguments, families=get_clinical_signs(names)
    )
    print(
        f"One forward pass {forward_seconds:.1f} s; {len(names)} concepts {seconds:.1f} s, "
        f"{seconds / forward_seconds:.2f}× the pass"
    )
    if options.xplique:
        fit_times, score_times, pairs = zip(
            *(time_xplique(model, images, labels, test, result, layer) for layer in options.layers),
            strict=True,
        )
        fit_ratio, score_ratio = len(names) * np.sum([fit_times, score_times], axis=1) / seconds
        print(
            f"Xplique, extrapolated from one concept: {fit_ratio + score_ratio:.1f}× ropml's time, "
            f"of which scoring is {score_ratio:.1f}×"
        )
        is_equal = np.isclose(*np.concatenate(pairs).T)
        print(f"TCAV is equal in {is_equal.sum()} of {len(is_equal)} scores")
