"""A pretend GPU, on which the real commands compute real values without one.

A tensor is on the device if its storage carries a mark. Inside `with pretend_gpu() as gpu:` PyTorch reports one CUDA
device, and the block fails at its end if anything in it

- used a tensor on the wrong device,
- waited for the device inside a step of a `Trainer`, from its first forward pass to the end of its update, or
- used the network. No connection is made, not even on loopback.

It says nothing of speed, memory, kernels, compiled code or several processes. Mixed precision follows the CPU's rules.
"""

import os
import re
import socket
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.trainer_callback import CallbackHandler
from transformers.utils import import_utils

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MEMORY = 2**33
ROOT = Path(__file__).parent.parent
RELAYS = re.compile(r"/torch/(_dynamo/|_compile|_ops|overrides)")
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "linear", "matmul", "convolution"}
ANSWERS = {Tensor.device.__get__: GPU, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
TIMED_SIDE, SHRUNKEN_SIDE = 4096, 64  # of the random matrices that measure a GPU's peak, which would take minutes here

# The libraries' own waits inside a step, by the function that waits. No other is allowed.
# fp16's loss scaler must know whether the gradients overflowed. Only a fused optimiser can decide that on the device.
SCALER_WAIT = "_maybe_opt_step"
# transformers asks whether a batch has padding, to choose the kernel of its attention. Pretraining's rows have none.
PADDING_WAIT = "_ignore_bidirectional_mask_sdpa"


class Fault(BaseException):
    """Not an `Exception`, so that nothing retries, or reports it as the user's mistake."""


class Watch:
    """What happened on the pretend GPU."""

    def __init__(self):
        self.faults = Counter()
        self.operations = Counter()  # on the device, by name
        self.products = Counter()  # of matrices, by the type of their device and their dtype
        self.steps, self.is_in_step, self.allowed_waits = 0, False, set()
        self.is_called_for_gpu = False  # then what PyTorch makes for itself, as in a backward pass, is on the device

    def fault(self, what):
        """It is noted with the project's own lines that led to it. The command goes on, so one run shows them all."""
        paths = [(Path(frame.filename), frame.lineno) for frame in _callers() if "site-packages" not in frame.filename]
        places = [f"{path.relative_to(ROOT)}:{line}" for path, line in paths if path.is_relative_to(ROOT)]
        self.faults[f"{what}, at {' < '.join(places[:3])}"] += 1

    def wait(self, what):
        if self.is_in_step:
            functions = [frame.name for frame in _callers()[:2]]
            if allowed := {SCALER_WAIT, PADDING_WAIT}.intersection(functions):
                self.allowed_waits |= allowed
            else:
                self.fault(f"wait inside a step: {what} in {functions[0]}")


def _callers():
    """The innermost first, without the frames through which PyTorch calls this file."""
    frames = reversed(traceback.extract_stack())
    return [frame for frame in frames if frame.filename != __file__ and not RELAYS.search(frame.filename)]


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_pretend_gpu", False)


def _place(tensor, on_gpu):
    tensor.untyped_storage().is_on_pretend_gpu = on_gpu
    return tensor


def _is_gpu(device):
    if isinstance(device, Tensor):
        return is_on_gpu(device)
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


class _Calls(TorchFunctionMode):
    """Answers what Python asks about devices, and moves tensors between them."""

    def __init__(self, watch):
        super().__init__()
        self.watch = watch

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        on_gpu = any(map(is_on_gpu, _tensors([*args, *kwargs.values()])))
        if on_gpu and func in ANSWERS:
            return ANSWERS[func]
        if func in (Tensor.cpu, Tensor.cuda):
            return self._move(args[0], GPU if func is Tensor.cuda else CPU, **kwargs)
        if func in (Tensor.to, Tensor.type_as):
            return self._move(*args, **kwargs)
        if func in FROM_DATA and (kwargs.get("device") is not None or func is Tensor.new_tensor):
            device = kwargs.pop("device", None) or (GPU if on_gpu else CPU)
            return self._move(func(*args, **kwargs), device)
        if on_gpu and func in (Tensor.numpy, Tensor.__array__) and not kwargs.get("force"):
            self.watch.fault("wrong device: NumPy cannot read a tensor on the GPU")
        if on_gpu and func in (Tensor.tolist, Tensor.numpy):
            self.watch.wait(func.__name__)
        if func is torch.randn and len(args) == 2 and min(args) >= TIMED_SIDE:
            args = (SHRUNKEN_SIDE, SHRUNKEN_SIDE)
        return self._call(func, args, kwargs, on_gpu)

    def _call(self, func, args, kwargs, on_gpu):
        names_device = kwargs.get("device") is not None and func is not torch._C._nn._parse_to
        if names_device and (on_gpu := _is_gpu(kwargs["device"])):
            kwargs["device"] = CPU
        if kwargs.get("generator") and getattr(kwargs["generator"], "is_on_gpu", False) != on_gpu:
            self.watch.fault(f"wrong device: the generator of {func.__name__}")
        self.watch.is_called_for_gpu = on_gpu
        try:
            result = func(*args, **kwargs)
        finally:
            self.watch.is_called_for_gpu = False
        is_new = names_device or func is Tensor.__deepcopy__
        return _place(result, on_gpu) if is_new and isinstance(result, Tensor) else result

    def _move(self, tensor, *args, **kwargs):
        if not args or isinstance(args[0], torch.dtype):
            device = kwargs.pop("device", None)
        elif isinstance(args[0], Tensor) and not args[0].is_meta:
            device, args = args[0], (args[0].dtype, *args[1:])
        else:
            device, args = args[0], args[1:] or (kwargs.pop("dtype", None),)
        if device is None:
            return tensor.to(*args, **kwargs)
        to_gpu, was_on_gpu = _is_gpu(device), is_on_gpu(tensor)
        real_device = CPU if to_gpu else getattr(device, "device", device)
        if to_gpu == was_on_gpu:
            return tensor.to(real_device, *args, **kwargs)
        if not (kwargs.get("non_blocking") or args[1:2] == (True,)):
            self.watch.wait(f"a blocking copy {'to' if to_gpu else 'from'} the device")
        return _place(tensor.to(real_device, *args, **kwargs | {"copy": True}), to_gpu)


class _Operations(TorchDispatchMode):
    """Sees each of PyTorch's operations, those of a backward pass too. It checks them, and passes the mark on."""

    def __init__(self, watch):
        super().__init__()
        self.watch = watch

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        operands = list(_tensors([*args, *kwargs.values()]))
        on_host = [tensor for tensor in operands if not is_on_gpu(tensor)]
        on_gpu = len(on_host) < len(operands) if operands else self.watch.is_called_for_gpu
        result = func(*args, **kwargs)
        if name in PRODUCTS:
            self.watch.products["cuda" if on_gpu else "cpu", result.dtype] += 1
        if on_gpu:
            self.watch.operations[name] += 1
            if on_host:
                self._check_mixed(name, args, on_host)
            if _needs_values(func, name, args, kwargs):
                self.watch.wait(name)
            for tensor in _tensors([result]):
                if not any(tensor is operand for operand in operands):
                    _place(tensor, True)
        return result

    def _check_mixed(self, name, args, on_host):
        """CUDA takes from the host only what it copies, indices, and single numbers that it does not write to."""
        if name == "copy_":
            if args[2:] != (True,) and (args[1].ndim or is_on_gpu(args[1])):
                self.watch.wait("a blocking copy_")
            return
        if name in ("index", "index_put", "index_put_") and is_on_gpu(args[0]):
            if not all(map(is_on_gpu, _tensors(args[1]))):
                self.watch.wait("indices from the host")
            on_host = [tensor for tensor in _tensors(args[2:]) if not is_on_gpu(tensor)]
        for tensor in on_host:
            is_number = not tensor.ndim and name not in ("cat", "stack") and not (name[-1] == "_" and tensor is args[0])
            if not is_number and name not in ("_has_compatible_shallow_copy_type", "set_"):
                self.watch.fault(f"wrong device: {name} has operands on both the GPU and the host")


def _needs_values(func, name, args, kwargs):
    """Whether the host must read the device, for a value or for the shape of the result."""
    if name in ("index", "index_put", "index_put_"):
        indices = list(_tensors(args[1]))
        is_a_fill = name != "index" and len(indices) == 1 and not args[2].ndim and not is_on_gpu(args[2])
        return not is_a_fill and any(index.dtype == torch.bool and is_on_gpu(index) for index in indices)
    reads = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
    return reads and kwargs.get("output_size") is None


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_on_gpu = _is_gpu(device)
        return generator


def _returning(value):
    return lambda *_, **__: value


def _cuda_patches(watch, capability):
    stream = SimpleNamespace(wait_stream=_returning(None), is_capturing=_returning(False))
    card = SimpleNamespace(name="Pretend GPU", major=capability[0], minor=capability[1], total_memory=MEMORY)
    both = {"is_available": True, "device_count": 1, "current_stream": stream, "empty_cache": None}
    of_accelerator = both | {"current_accelerator": torch.device("cuda"), "current_device_index": 0}
    of_accelerator |= {"set_device_index": None}
    of_cuda = both | {"current_device": 0, "set_device": None, "Stream": stream, "stream": nullcontext()}
    of_cuda |= {"get_device_name": card.name, "get_device_properties": card, "get_device_capability": capability}
    of_cuda |= {"mem_get_info": (MEMORY, MEMORY), "is_current_stream_capturing": False}
    for module, answers in ((torch.cuda, of_cuda), (torch.accelerator, of_accelerator)):
        yield from (patch.object(module, name, _returning(value)) for name, value in answers.items())
        yield patch.object(module, "synchronize", lambda *_: watch.wait("synchronize"))
    for module in (torch.cuda, torch.cuda.random):  # the device draws from the host's generator
        yield patch.object(module, "get_rng_state", lambda *_: torch.get_rng_state())
        yield patch.object(module, "set_rng_state", lambda state, *_: torch.set_rng_state(state))
    # Before Ampere, bf16 is only emulated.
    yield patch("torch.cuda.is_bf16_supported", lambda including_emulation=True: including_emulation or card.major >= 8)
    yield patch("torch.version.cuda", "13.0")
    yield patch("torch.Generator", _Generator)
    yield patch("torch.Tensor.pin_memory", lambda tensor: tensor)
    yield patch("accelerate.state.check_cuda_p2p_ib_support", _returning(True))  # it would run nvidia-smi

    def swapped(real):
        """The two devices trade their switches, since only the CPU's has an effect."""
        return lambda device="cuda", *values: real({"cuda": "cpu", "cpu": "cuda"}.get(device, device), *values)

    for name in ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype"):
        yield patch.object(torch, name, swapped(getattr(torch, name)))

    def grouped(*args, real=torch._C._group_tensors_by_device_and_dtype):
        """Optimisers learn their weights' device from here."""
        return {(group[0][0][0].device, dtype): group for (_, dtype), group in real(*args).items()}

    yield patch("torch._C._group_tensors_by_device_and_dtype", grouped)


def _step_patches(watch):
    begin, end = CallbackHandler.on_step_begin, CallbackHandler.on_step_end

    def on_step_begin(*args, **kwargs):
        watch.is_in_step = True
        return begin(*args, **kwargs)

    def on_step_end(*args, **kwargs):
        watch.is_in_step, watch.steps = False, watch.steps + 1
        return end(*args, **kwargs)

    yield patch.multiple(CallbackHandler, on_step_begin=on_step_begin, on_step_end=on_step_end)


def _network_patches(watch):
    def refuse(*args, **_):
        watch.fault(f"network: {args!r:.80}")
        raise Fault("the network was used")

    def only_local(real):
        """Data workers hand their batches over through Unix sockets."""
        return lambda self, *args: real(self, *args) if self.family == socket.AF_UNIX else refuse(*args)

    for name in ("connect", "connect_ex", "send", "sendall", "sendto"):
        yield patch.object(socket.socket, name, only_local(getattr(socket.socket, name)))
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
        yield patch.object(socket, name, refuse)


@contextmanager
def _own_library_state():
    """What the libraries remember of the machine is set aside, and what they learn of the pretend one is dropped."""

    def forget():
        for function in vars(import_utils).values():
            getattr(function, "cache_clear", _returning(None))()

    backends = torch.backends
    with ExitStack() as undo:
        undo.enter_context(patch.dict(os.environ))
        for kind in (PartialState, AcceleratorState, GradientState):
            undo.enter_context(patch.dict(kind._shared_state, clear=True))
        for owner in (backends.mkldnn.matmul, backends.cudnn.rnn, backends.cudnn.conv, backends.cuda.matmul, backends):
            undo.callback(setattr, owner, "fp32_precision", owner.fp32_precision)  # a GPU turns TF32 on
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        undo.callback(forget)
        forget()
        yield


@contextmanager
def pretend_gpu(capability=(9, 0)):
    """An H100's compute capability by default. One below 8 has no bf16."""
    watch = Watch()
    try:
        with ExitStack() as undo:
            undo.enter_context(_own_library_state())
            for change in (*_cuda_patches(watch, capability), *_step_patches(watch), *_network_patches(watch)):
                undo.enter_context(change)
            with _Calls(watch), _Operations(watch):
                yield watch
    finally:
        if watch.faults:
            raise Fault("\n".join(f"{count} x {fault}" for fault, count in watch.faults.items()))
