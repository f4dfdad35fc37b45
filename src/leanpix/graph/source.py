"""Reading a model as it was given, with its external weights, or saying what is wrong with the file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError

from leanpix.errors import LeanpixError, UsageError
from leanpix.graph.values import all_graphs, all_nodes

ModelLike = onnx.ModelProto | bytes | str | PathLike[str]
PROTOBUF_LIMIT = 2**31 - 1
# Each mapping holds a file open, so only large weights stay on disk.
_MAPPED_ABOVE = 2**24

# onnx-ir warns of damage that gets a message of its own here.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())

_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer: fetch the model with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch or Keras checkpoint: export it to ONNX first",
    b"\x89HDF": "a Keras HDF5 file: convert it to ONNX first",
    b"TFL3": "a TensorFlow Lite model: convert it to ONNX first",
    b"ORTM": "an onnxruntime .ort file: use the .onnx file that it was made from",
    b"<!DOCTYPE": "a web page: download the model itself",
}


@dataclass(frozen=True)
class Source:
    """A model exactly as it was given."""

    name: str
    data: bytes
    path: Path | None = None
    weight_files: set[Path] = field(default_factory=set)
    """The files of external data, known once the model has been parsed."""

    @classmethod
    def of(cls, model: ModelLike) -> "Source":
        """Read a file, or take a copy of a model in memory."""
        if isinstance(model, bytes):
            return cls("model", model)
        if isinstance(model, onnx.ModelProto):
            try:
                return cls("model", model.SerializeToString())
            except (EncodeError, ValueError) as error:
                raise LeanpixError("a model over 2 GB must be saved with external data, and given by path") from error
        if not isinstance(model, str | PathLike):
            raise UsageError(f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
        path = Path(model)
        if path.stat().st_size > PROTOBUF_LIMIT:
            raise LeanpixError(
                f"{path}: not an ONNX model: those hold at most 2 GB, and keep the rest as external data"
            )
        return cls(str(path), path.read_bytes(), path)

    @property
    def size(self) -> int:
        """In bytes, with the external data."""
        return len(self.data) + sum(file.stat().st_size for file in self.weight_files)

    @property
    def runnable(self) -> Path | bytes:
        """What to hand to onnxruntime, which looks for external data beside a file and refuses repeated node names."""
        proto = onnx.ModelProto.FromString(self.data)
        names = [node.name for node in proto.graph.node if node.name]
        if len(set(names)) == len(names):
            return self.path if self.path is not None and self.weight_files else self.data
        for node in proto.graph.node:
            node.ClearField("name")
        if self.path is not None:
            onnx.load_external_data_for_model(proto, str(self.path.parent))
        return proto.SerializeToString()

    def parse(self) -> ir.Model:
        """A fresh copy to edit. Large external weights are mapped from their files when first read."""
        try:
            proto = onnx.ModelProto.FromString(self.data)
        except DecodeError:
            proto = onnx.ModelProto()
        if not proto.graph.output or not proto.ir_version or not (proto.opset_import or proto.ir_version < 3):
            raise LeanpixError(f"{self.name}: {self._what_it_is()}")
        with self.blamed():
            _densify(proto.graph)
            model = ir.serde.deserialize_model(proto)
            self._attach_weights(model)
        return model

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report what goes wrong in the block as damage to this model, which can surface as any error at all."""
        try:
            yield
        except MemoryError as error:
            raise LeanpixError(f"{self.name}: there is not enough memory for this model") from error
        except (LeanpixError, OSError):
            raise
        except Exception as error:
            raise LeanpixError(f"{self.name}: not a valid ONNX model: {root_cause(error)[:400]}") from error

    def _what_it_is(self) -> str:
        if not self.data:
            return "the file is empty"
        for magic, kind in _OTHER_FORMATS.items():
            if self.data.startswith(magic) or self.data.startswith(magic, 4):
                return f"not an ONNX model but {kind}"
        return "not an ONNX model, or one that is cut short or has no outputs"

    def _attach_weights(self, model: ir.Model) -> None:
        for graph in all_graphs(model.graph):
            for value in graph.initializers.values():
                value.const_value = self._readable(value.const_value)
        for node in (node for body in (model.graph, *model.functions.values()) for node in all_nodes(body)):
            for name, setting in node.attributes.items():
                if type(setting.value) is ir.ExternalTensor:
                    node.attributes[name] = ir.AttrTensor(name, self._readable(setting.value))

    def _readable(self, tensor: Any) -> Any:
        if type(tensor) is not ir.ExternalTensor:
            return tensor
        if self.path is None:
            raise LeanpixError(f"the weights are in {tensor.location}, which was not loaded: give the model's path")
        file = (self.path.parent / tensor.location).resolve()
        # In a download cache the model and its weights are both links, into one other folder.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        folder = next((folder for folder in folders if file.is_relative_to(folder)), None)
        if folder is None:
            raise LeanpixError(f"{self.name}: its weights, {tensor.location}, lie outside its folder: copy them there")
        if not file.is_file():
            raise LeanpixError(f"{self.name}: its weights are in {tensor.location}, which is not beside it")
        if file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
            raise LeanpixError(f"{self.name}: its weights file {tensor.location} is cut short")
        if file.stat().st_nlink > 1:
            raise LeanpixError(f"{self.name}: {tensor.location} is a hard link, which ONNX refuses: copy it instead")
        self.weight_files.add(file)
        mapped = ir.ExternalTensor(
            file.relative_to(folder),
            tensor.offset,
            tensor.length,
            tensor.dtype,
            shape=tensor.shape,
            name=tensor.name or "",
            base_dir=folder,
        )
        return mapped if mapped.nbytes > _MAPPED_ABOVE else ir.external_data.convert_tensors_from_external([mapped])[0]


def root_cause(error: BaseException) -> str:
    """The innermost message of a chain of errors, on one line."""
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(error).split())


def _densify(graph: onnx.GraphProto) -> None:
    for sparse in graph.sparse_initializer:
        values, indices = (onnx.numpy_helper.to_array(part) for part in (sparse.values, sparse.indices))
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
    graph.ClearField("sparse_initializer")
