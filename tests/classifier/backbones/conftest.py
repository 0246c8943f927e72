from functools import cache

import pytest

from ropml import InputError
from ropml.classifier.backbones.checkpoints import download_model


@pytest.fixture(scope="session")
def download(skip_unless_ci):
    """Return a Hugging Face model's directory. Without a connection, skip, except in CI."""

    @cache
    def download_or_skip(name):
        try:
            return download_model(name)
        except InputError as error:
            skip_unless_ci(str(error))

    return download_or_skip
