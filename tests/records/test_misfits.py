import pytest

from runner.machine.misfits import misfits
from tests.support.records import bare_cells


@pytest.mark.parametrize(
    ("packages", "install"),
    [
        ({"torch": "2.6.0+cu124", "torchao": "0.17.0"}, ["'torchao<0.17'"]),
        ({"torch": "2.9.1", "torchao": "0.18.0"}, ["'torchao<0.18'"]),
        ({"torch": "2.9.1", "torchao": "0.17.0"}, []),
        ({"torch": "2.14.1", "torchao": "0.18.0", "onnxscript": "0.6.2", "onnxruntime": "1.24.0"}, []),
        ({"torch": "2.14.1", "onnxruntime_gpu": "1.24.9"}, ["'onnxruntime-gpu>=1.25'"]),
        ({"torch": "2.10.0", "transformers": "4.48.0"}, ["'transformers>=4.57'"]),
    ],
)
def test_a_library_that_does_not_fit_names_the_version_that_does(packages, install):
    assert [text.partition("pip install ")[2] for text in misfits(packages)] == install


def test_a_cell_hears_only_of_what_it_uses():
    (cell,), packages = bare_cells("a"), {"torch": "2.9.1", "torchao": "0.18.0"}

    assert not misfits(packages, cell.setup) and misfits(packages, cell.setup.changed(quantize="int8"))
