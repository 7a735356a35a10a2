import os
from unittest import mock

import pytest


@pytest.fixture(autouse=True)
def own_variables():
    with mock.patch.dict(os.environ):
        yield
