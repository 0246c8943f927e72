# lazy_loader reads this file at run time, and accepts only relative imports.
from .api.study import load_study as load_study
from .attribution import attribute as attribute
from .classifier.backbones.inception import inception_v1 as inception_v1
from .errors import InputError as InputError
from .inference.intervention import attribute_by_intervention as attribute_by_intervention
from .inference.photo_measures import measure_photo as measure_photo
from .inference.vessel_editing import edit_vessels as edit_vessels
from .measures import vessel_features as vessel_features
from .monotonic import MonotonicClassifier as MonotonicClassifier
from .segmentation import segment as segment

__version__: str
