"""RLlib's compressed columns, base64(lz4(pickle(array))), read without running the file's code."""

import io
import pickle
from typing import Any

import lz4.frame
import numpy as np
import pybase64

MAX_COLUMN_BYTES = 2**30


class _Dtype:
    """Stands in for numpy.dtype, whose own unpickling trusts the flags in the file."""

    def __init__(self, code: str, *_flags: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biuf":
            raise ValueError(f"it holds {self.dtype} values, not plain numbers")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _from_buffer(buffer: bytes, dtype: _Dtype, shape: tuple = (), order: Any = "C") -> np.ndarray:
    return np.frombuffer(buffer, dtype.dtype).reshape(shape, order=order)


class _Array:
    """Stands in for numpy.ndarray, so that no array is larger than the bytes that fill it."""

    def __init__(self, *_placeholders: object) -> None:
        self.values = np.zeros(0)

    def __setstate__(self, state: tuple) -> None:
        _version, shape, dtype, is_fortran, buffer = state
        self.values = _from_buffer(buffer, dtype, shape, "F" if is_fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.values


_STAND_INS = {
    "dtype": _Dtype,
    "ndarray": _Array,
    "_reconstruct": _Array,
    "_frombuffer": _from_buffer,
    "scalar": lambda dtype, buffer: _from_buffer(buffer, dtype),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in _STAND_INS:
            raise ValueError(f"it refers to {module}.{name}, and only plain arrays are read")
        return _STAND_INS[name]


def unpack(text: str) -> np.ndarray:
    """The array in a compressed column. ValueError if there is anything else in it."""
    try:
        decompressor = lz4.frame.LZ4FrameDecompressor()
        pickled = io.BytesIO()
        pickled.write(decompressor.decompress(pybase64.b64decode(text, validate=True), 2**20))
        while not decompressor.eof:
            if decompressor.needs_input:
                raise ValueError("it is cut off")
            if pickled.tell() > MAX_COLUMN_BYTES:
                raise ValueError(f"it unpacks to over {MAX_COLUMN_BYTES:,} bytes")
            pickled.write(decompressor.decompress(b"", 2**20))
        size = pickled.tell()
        pickled.seek(0)
        values = _ArrayUnpickler(pickled).load()
        _check_size(values, size)
        return np.asarray(values)
    except ValueError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"it isn't a compressed array ({type(error).__name__})") from None


def _check_size(values: Any, size: int) -> None:
    """A pickle can repeat one list inside another, and so describe far more than it holds."""
    count = 1
    while isinstance(values, list | tuple) and values and count <= size:
        count, values, size = count * len(values), values[0], size - 1
    if count > size or count * np.asarray(values).nbytes > MAX_COLUMN_BYTES:
        raise ValueError("it describes more values than it holds")
