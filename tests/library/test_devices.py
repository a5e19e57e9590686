"""What a GPU would need, as far as a CPU can show it."""

from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import ganprior
from ganprior.errors import InputError
from ganprior.operators.physics import as_operator
from ganprior.runtime import batching
from ganprior.runtime.precision import require_supported
from ganprior.simulation import PROBLEMS

COLOURED = {"colorize", "blind-colorize", "binarize", "blind-binarize"}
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


def test_a_pass_grows_with_the_gpus_memory(monkeypatch):
    def values(gigabytes):
        card = SimpleNamespace(total_memory=gigabytes * 2**30)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        return batching._values_in_a_pass(torch.device("cuda"))

    assert [values(4), values(16), values(141)] == [2**22, 2**24, 2**26]


class AsOnAGpu(TorchFunctionMode):
    """Tensors that are made with no device count as the host's, and may not meet the others."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        result = function(*args, **kwargs)
        given = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        on_host = [hasattr(each, "on_host") for each in given]
        if name == "__get__" and isinstance(result, torch.device) and on_host[0]:
            return "cpu"  # So that what follows a host's tensor stays there.
        places = [*args, *kwargs.values()]
        if any(isinstance(each, torch.device) for each in places) or (name == "to" and given[1:]):
            return result.view_as(result) if hasattr(result, "on_host") else result
        if name in ("__getitem__", "__setitem__") and not on_host[0]:  # Any indices will do.
            return result
        sides = {host for host, each in zip(on_host, given, strict=True) if each.ndim or not host}
        assert len(sides) < 2 or name.endswith("_as"), f"{name} mixes devices"
        if all(on_host) or name == "cpu":
            result = result.view_as(result) if name == "cpu" else result
            for each in filter(torch.is_tensor, tree_leaves(result)):
                each.on_host = True
        return result


def test_the_imitation_of_a_gpu_sees_a_stray_tensor(digits):
    with AsOnAGpu():
        assert (digits[0] + torch.ones(28).to(digits.device)).min() == 1
        with pytest.raises(AssertionError, match="mixes devices"):
            digits[0] + 2 * torch.ones(28)


@pytest.mark.parametrize("problem", sorted(set(PROBLEMS) - COLOURED))
@pytest.mark.slow(except_for=["denoise", "inpaint", "mri"])
def test_auto_leaves_no_tensor_on_the_host(problem, prior, digits):
    is_mixed = "separate" in problem
    y, operator = ganprior.simulate(problem, digits[None, :2] if is_mixed else digits[:1])
    brief = {} if problem in ("denoise", "inpaint", "mri") else {"steps": 2}
    with AsOnAGpu():
        found = ganprior.solve(
            y, operator, (prior, prior) if is_mixed else prior, samples=1, **brief
        )
    assert not hasattr(found.x, "on_host")


@pytest.mark.parametrize("problem", ["denoise", "deblur", "super-resolve", "dejpeg", "ct"])
@pytest.mark.slow(except_for=["denoise", "deblur"])
def test_nor_does_it_under_a_prior_of_any_size(problem, digits):
    (y, operator), photo = ganprior.simulate(problem, digits[:1]), ganprior.load_prior("photo")
    with AsOnAGpu():
        assert not hasattr(ganprior.solve(y, operator, photo).x, "on_host")
