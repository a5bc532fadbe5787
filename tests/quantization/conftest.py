from importlib.util import find_spec

import pytest
import torch

# The quantizer is an extra. Lowering and the operators are tested without it.
if not find_spec("torchao"):
    collect_ignore = ["test_models.py", "test_quantizer.py", "test_scalars.py", "test_smollm2.py"]


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield
