"""The C runtime through ctypes, so that tests can set it beside the Python one."""

import ctypes as c
import os
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np

import shaderloom as sl
from shaderloom.core.dtypes import DTYPES, as_dtype
from shaderloom.core.specs import STORAGES

SOURCES = Path(sl.__file__).parent / "c_runtime"
STATUSES = (
    "OK",
    "ARGUMENT",
    "FILE",
    "UNSUPPORTED",
    "DEVICE",
    "DEVICE_LOST",
    "OUT_OF_MEMORY",
    "FAULT",
)
INPUT, OUTPUT, STATE = range(3)
_BY_CODE = list(DTYPES.values())
_Shape = c.c_int64 * 8
_VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_VALIDATE_SYNC": "1",
    "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1",
    "VK_LAYER_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
    "VK_LAYER_REPORT_FLAGS": "error,warn,perf",
    "VK_LAYER_ENABLE_MESSAGE_LIMIT": "0",
}


class CError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class HostTensor(c.Structure):
    _fields_ = (("data", c.c_void_p), ("dtype", c.c_int), ("rank", c.c_int), ("shape", _Shape))

    @classmethod
    def of(cls, array):
        dtype = as_dtype(array.dtype.name).code
        return cls(array.ctypes.data, dtype, array.ndim, _Shape(*array.shape))

    def empty(self):
        return np.empty(self.shape[: self.rank], _BY_CODE[self.dtype].numpy)


class PortInfo(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("dtype", c.c_int),
        ("rank", c.c_int),
        ("least", _Shape),
        ("most", _Shape),
    )


class Options(c.Structure):
    _fields_ = (
        *[(name, c.c_char_p) for name in ("selector", "pipeline_cache")],
        *[(name, c.POINTER(c.c_char_p)) for name in ("disable", "extensions")],
        *[(name, c.c_void_p) for name in ("vulkan", "get_instance_proc_addr")],
    )


class Argument(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("kind", c.c_int),
        ("count", c.c_size_t),
        ("value", c.c_int64),
    )


def header_folders():
    """Where the Vulkan headers may be, besides the system's folders."""
    roots = [os.environ.get("VULKAN_SDK"), Path(shutil.which("glslc") or ".").parent.parent]
    return [f"{root}/include" for root in roots if root]


def compile_shared(out, *sources):
    includes = [f"-I{folder}" for folder in header_folders()]
    flags = ["-std=c99", "-O0", "-g", "-fPIC", "-shared", f"-I{SOURCES}", *includes]
    subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-o", out, "-ldl"], check=True)
    return c.CDLL(str(out))


class Runtime:
    """`selector` and `validate` hold for the devices that `device` opens."""

    def __init__(self, folder, selector=None, validate=False):
        self._folder, self._selector, self._validate, self._logs = folder, selector, validate, {}
        self.lib = lib = compile_shared(folder / "runtime.so", *sorted(SOURCES.glob("*.c")))
        for name in ("last_error", "device_name", "program_profile", "kernel_last_variant"):
            getattr(lib, f"sl_{name}").restype = c.c_char_p
        for name in ("operand", "text", "int", "float", "ints", "floats"):
            getattr(lib, f"sl_{name}").restype = Argument
        lib.sl_device_tensor_describe.restype = HostTensor

    def call(self, name, *arguments):
        if status := getattr(self.lib, f"sl_{name}")(*arguments):
            raise CError(STATUSES[status], self.lib.sl_last_error().decode())

    def make(self, name, *arguments):
        self.call(name, *arguments, c.byref(made := c.c_void_p()))
        return made

    def device(self, selector=None, pipeline_cache=None, disable=()):
        selector = self._selector if selector is None else selector
        texts = [each and os.fsencode(each) for each in (selector, pipeline_cache)]
        options = Options(*texts, (c.c_char_p * (len(disable) + 1))(*map(str.encode, disable)))
        log = self._folder / f"validation{len(self._logs)}.log"
        settings = _VALIDATION | {"VK_LAYER_LOG_FILENAME": str(log)} if self._validate else {}
        with mock.patch.dict(os.environ, settings):
            device = Device(self, self.make("device_open", c.byref(options)))
        if self._validate:
            assert log.exists(), "The validation layer did not start."
            self._logs[log] = 0
        return device

    def take_messages(self):
        """What the validation layer has said since the last call."""
        messages = b""
        for log, start in self._logs.items():
            text = log.read_bytes()
            messages, self._logs[log] = messages + text[start:], len(text)
        return messages.decode(errors="replace")


class Handle:
    def __init__(self, runtime, handle):
        self.runtime, self.lib, self._as_parameter_ = runtime, runtime.lib, handle

    def __enter__(self):
        return self

    def __exit__(self, *_):
        getattr(self.lib, self.free)(self)


class Device(Handle):
    free = "sl_device_close"

    def load(self, source):
        if isinstance(source, bytes):
            made = self.runtime.make("program_load_memory", self, source, c.c_size_t(len(source)))
        else:
            made = self.runtime.make("program_load", self, os.fsencode(source))
        return Program(self.runtime, made)

    def tensor(self, array, storage="buffer"):
        host = HostTensor.of(array := np.asarray(array, order="C"))
        made = self.runtime.make(
            "device_tensor_create", self, c.byref(host), STORAGES.index(storage)
        )
        return Tensor(self.runtime, made)

    def run(self, library, family, outputs=1, /, **arguments):
        """`library` is what PREFIX_library() gave, as a c_void_p."""
        kept, made = [], (c.c_void_p * outputs)()
        listed = [self._argument(name.encode(), each, kept) for name, each in arguments.items()]
        given = (Argument * len(listed))(*listed), c.c_size_t(len(listed))
        self.runtime.call(
            "kernel_run", self, library, family.encode(), *given, made, c.c_size_t(outputs)
        )
        return [Tensor(self.runtime, c.c_void_p(each)) for each in made]

    def _argument(self, name, value, kept):
        if value is None or isinstance(value, Tensor):
            make, passed = self.lib.sl_operand, [value]
        elif isinstance(value, str):
            make, passed = self.lib.sl_text, [value.encode()]
        elif np.ndim(value):
            array = np.ravel(value)
            make = self.lib.sl_floats if array.dtype.kind == "f" else self.lib.sl_ints
            passed = [np.ctypeslib.as_ctypes(array), c.c_size_t(array.size)]
        elif isinstance(value, float):
            make, passed = self.lib.sl_float, [c.c_double(value)]
        else:
            make, passed = self.lib.sl_int, [c.c_int64(value)]
        kept += name, passed
        return make(name, *passed)


class Tensor(Handle):
    free = "sl_device_tensor_free"

    def numpy(self):
        array = self.lib.sl_device_tensor_describe(self).empty()
        self.runtime.call(
            "device_tensor_read", self, c.c_void_p(array.ctypes.data), c.c_size_t(array.nbytes)
        )
        return array

    def write(self, array):
        self.runtime.call("device_tensor_write", self, array.tobytes(), c.c_size_t(array.nbytes))


class Program(Handle):
    free = "sl_program_free"

    def __call__(self, *arguments):
        """Return every output, as a flat list of arrays."""
        self.run(*arguments)
        return [self.output(n) for n in range(self.lib.sl_program_count(self, OUTPUT))]

    def call(self, name, *arguments):
        self.runtime.call(f"program_{name}", self, *arguments)

    def run(self, *arguments):
        for index, each in enumerate(arguments):
            if isinstance(each, Tensor):
                self.call("set_device_tensor", index, each)
            else:
                self.call(
                    "set_tensor", index, c.byref(HostTensor.of(each := np.asarray(each, order="C")))
                )
        self.call("run")

    def output(self, index):
        self.call("output", index, c.byref(host := HostTensor()))
        array = host.empty()
        c.memmove(array.ctypes.data, host.data, array.nbytes)
        return array

    def tensor(self, name, index):
        """A `state` or a `device_output`."""
        return Tensor(self.runtime, self.runtime.make(f"program_{name}", self, index))

    def ports(self, kind):
        infos = [PortInfo() for _ in range(self.lib.sl_program_count(self, kind))]
        for index, info in enumerate(infos):
            self.call("describe", kind, index, c.byref(info))
        return {
            x.name.decode(): (_BY_CODE[x.dtype], x.least[: x.rank], x.most[: x.rank]) for x in infos
        }

    @property
    def profile(self):
        return self.lib.sl_program_profile(self).decode()
