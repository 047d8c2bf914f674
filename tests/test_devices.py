"""One code path serves CPU and CUDA. Without a GPU, a stand-in holds that path to a GPU's rules."""

import traceback

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import simulated
import stamapper
from stamapper import runtime

OTHER = torch.device("cpu", 1)
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_fused_adam_", "_fused_adamw_", "_foreach_add_"}


def away(tensor):
    return getattr(tensor.untyped_storage(), "away", False)


class OtherDevice(TorchFunctionMode):
    """Marks the tensors that are made on or moved to OTHER, and lists the calls that CUDA would refuse."""

    def __init__(self):
        super().__init__()
        self.faults, self.calls = set(), 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, given = function.__name__, tree_leaves((args, kwargs))
        tensors = [value for value in given if isinstance(value, torch.Tensor)]
        devices = [value for value in given if isinstance(value, torch.device)]
        there, here = [one for one in tensors if away(one)], [one for one in tensors if not away(one) and one.dim()]
        if function == torch.Tensor.device.__get__ and there:
            return OTHER
        indexed = (
            name in ("__getitem__", "__setitem__")
            and away(args[0])
            and not any(one.is_floating_point() for one in here)
        )
        if there and (name in ("numpy", "__array__") or (here and not indexed and name not in MAY_MIX)):
            frames = [frame for frame in traceback.extract_stack() if frame.filename.startswith(stamapper.__path__[0])]
            self.faults.add(f"{name} at {frames[-1].filename}:{frames[-1].lineno}" if frames else name)
        result = function(*args, **(kwargs or {}))
        if name in ("copy_", "__set__", "__get__"):
            return result
        goes = name != "cpu" and (OTHER in devices if devices else bool(there))
        if name in ("to", "cpu", "as_tensor") and isinstance(result, torch.Tensor) and away(result) != goes:
            result = result.clone()
        for tensor in tree_leaves(list(result) if isinstance(result, tuple) else result):
            if isinstance(tensor, torch.Tensor):
                tensor.untyped_storage().away = goes
        self.calls += goes
        return result


def test_the_stand_in_refuses_what_cuda_does():
    with OtherDevice() as device:
        there = torch.ones(3, device=OTHER)
        torch.zeros(3, device=there.device).add(there)[torch.arange(2)].cpu().numpy()
        assert not device.faults
        there.add(torch.ones(3))
        there.numpy()
        torch.ones(3)[there.long()]
    assert device.faults == {"add", "numpy", "__getitem__"}


SHORT = {"pretraining_epochs": 2, "epochs": 2, "graph_epochs": 2}


@pytest.mark.parametrize(
    ("method", "config"),
    [
        ("stamapper", {"steps": 20, "variable_genes": 40}),
        ("stamapper", {"preset": "paper", "width": 8, "heads": 2, "steps": 3, "checkpoints_from": 2}),
        ("scbol", SHORT),
        ("scbol", SHORT | {"encoder": "graph"}),
        ("scbol", SHORT | {"preset": "paper", "hidden": 16}),
    ],
)
def test_every_tensor_stays_on_the_chosen_device(method, config, monkeypatch, tmp_path):
    query, reference = stamapper.simulate(n_cells=500, n_reference=300, n_genes=60, n_novel=1)
    reference.obsm["spatial"] = query.obsm["spatial"][:300]
    monkeypatch.setattr(runtime, "choose_device", lambda _: OTHER)
    with OtherDevice() as device:
        model = stamapper.fit(query, [reference, reference], **simulated.options(method, config=config))
        model.save(tmp_path / "model")
        for one in (model, stamapper.load(tmp_path / "model")):
            one.predict(query[:, 1:], progress=False)
        if method == "stamapper":
            model.attention(query, progress=False)
    assert device.calls > 1000
    assert not device.faults


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("method", ["stamapper", "scbol"])
def test_cuda_agrees_with_the_cpu(method):
    query, reference = simulated.tissue()
    model = stamapper.fit(query, reference, **simulated.options(method, device="cuda"))
    on_gpu, on_cpu = (model.predict(query, device=name, progress=False).column("best") for name in ("cuda", "cpu"))
    assert (on_gpu == on_cpu).mean() > 0.995
    assert stamapper.evaluate(query.obs["truth"], on_gpu).accuracy > 0.85
