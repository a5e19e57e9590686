"""What a GPU would need, as far as a CPU can show it."""

import pytest
import torch

import ganprior
from ganprior.errors import InputError
from ganprior.operators.physics import as_operator
from ganprior.runtime.precision import require_supported

OPERATIONS = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul


def precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


@pytest.mark.parametrize("flags", [torch.backends, torch.backends.cuda.matmul])
def test_solvers_compute_in_float32_and_leave_the_flags_alone(flags, prior, digits):
    def solver(y, operator, prior):
        within.extend(precisions())
        return y

    within, at_first = [], precisions()
    flags.fp32_precision = "tf32"
    try:
        before = precisions()
        ganprior.solve(digits[:1], ganprior.operators.Identity(), prior, solver)
        assert precisions() == before
    finally:
        flags.fp32_precision = "none"
    assert set(within) <= {"ieee", "none"}
    assert precisions()[::2] == at_first[::2]


def test_a_users_code_can_read_the_older_flags(prior, digits):
    def solver(y, operator, prior):
        assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
        return y

    torch.set_float32_matmul_precision("high")
    try:
        ganprior.solve(digits[:1], ganprior.operators.Identity(), prior, solver)
        assert torch.get_float32_matmul_precision() == "high"
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
        for operation in OPERATIONS[::2]:
            operation.fp32_precision = "none"


def test_a_module_follows_the_images_to_their_device_as_a_copy():
    module = torch.nn.Conv2d(1, 2, 3)
    operator = as_operator(module, torch.device("meta"))
    assert operator.function.weight.is_meta
    assert module.weight.is_cpu
    assert as_operator(module, torch.device("cpu")).function is module


def test_a_device_without_float64_is_refused():
    with pytest.raises(InputError, match="cpu or cuda, not mps"):
        require_supported(torch.device("mps"))
