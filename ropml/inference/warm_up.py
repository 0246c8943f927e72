"""Running a server's models once before its first request."""

from ropml.inference.predictor import Predictor
from ropml.synthetic import draw_retina


def warm_up_predictor(predictor: Predictor) -> None:
    """Grade a drawn retina, which loads and compiles all that a prediction needs."""
    retina = draw_retina(tortuosity=0.5, dilation=0.5, seed=0)
    mask = retina.vessels if predictor.card.uses_masks else None
    predictor.predict_case(retina.photo, mask, allow_out_of_distribution=True)
