"""Compiling a Protobuf schema's text into descriptors, with protoc."""

import re
import subprocess
import sys
from base64 import b64decode
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import google.type.date_pb2
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from stream_nb.errors import StreamNBError, quote

_ROOT = "stream-nb-registered.proto"
_TIMEOUT_S = 20
# What schemas import without a reference. grpc_tools adds google/protobuf.
_SUPPLIED = {
    "confluent": Path(__file__).parent / "confluent",
    "google": Path(google.type.date_pb2.__file__).parents[1],
}
# Confluent's registry may spell out a map's entry type, with an option that protoc refuses in a
# text. An option without effect here stands in for it while protoc runs. It stays, to tell the
# entries that the registered schema lists from those that protoc makes for `map<K, V>`.
_MAP_ENTRY = re.compile(r"(?<=\boption )\s*map_entry\b")
_STAND_IN = "no_standard_descriptor_accessor"


def compile_schema(text: str, references: Mapping[str, str]) -> FileDescriptor:
    """Compile a schema and its references, and return its descriptor. Raise ValueError if bad.

    Each schema gets a descriptor pool of its own, since two versions of it have the same names.
    """
    try:
        with TemporaryDirectory() as folder:
            files = _run_protoc(Path(folder), {**references, _ROOT: text})
    except DecodeError as error:
        raise ValueError(error) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StreamNBError(f"cannot compile a Protobuf schema: {error}") from None
    pool = DescriptorPool()
    for file in files.file:
        _restore_maps(file.message_type)
        pool.Add(file)
    return pool.FindFileByName(_ROOT)


def top_level_types(file: FileDescriptor) -> list[Descriptor]:
    """List the types that a first message index counts.

    A schema without any stands for the file that it names in `import public`.
    """
    if not file.message_types_by_name and len(file.public_dependencies) == 1:
        return top_level_types(file.public_dependencies[0])
    return list(file.message_types_by_name.values())


def nested_types(message: Descriptor) -> list[Descriptor]:
    """List the types that a further message index counts.

    Confluent's Java serializer counts those in the schema's text, so not the map entries that
    protoc makes. Its Python one counts them all, which is how an index past the others is read.
    """
    every = list(message.nested_types)
    listed = [
        each
        for each in every
        if not each.GetOptions().map_entry or getattr(each.GetOptions(), _STAND_IN)
    ]
    return listed + every[len(listed) :]


def _restore_maps(messages: Iterable[DescriptorProto]) -> None:
    """Put back the `map_entry` option, which was swapped for a stand-in to get past protoc."""
    for message in messages:
        if getattr(message.options, _STAND_IN) and message.name.endswith("Entry"):
            message.options.map_entry = True
        _restore_maps(message.nested_type)


def _mark_maps_as_listed(messages: Iterable[DescriptorProto]) -> None:
    """Mark the map entries of a precompiled schema, so that message indexes count them.

    The registered schema lists these, unlike the entries that protoc makes for `map<K, V>`.
    """
    for message in messages:
        if message.options.map_entry:
            setattr(message.options, _STAND_IN, True)
        _mark_maps_as_listed(message.nested_type)


def _run_protoc(folder: Path, texts: Mapping[str, str]) -> FileDescriptorSet:
    """Compile schemas, given by file name, in a scratch folder, and return all descriptors.

    protoc runs as a process, because within this one it would print its errors and not return them.
    """
    ready = FileDescriptorSet()  # the schemas that came compiled
    paths = []
    for number, (name, text) in enumerate(texts.items()):
        if not re.fullmatch(r"[^=:;\x00-\x1f]{1,500}", name):
            raise ValueError(f"{quote(name)} is no file name")
        # confluent-kafka registers descriptors, and some registries hand them back as they came.
        if re.fullmatch(r"[A-Za-z0-9+/=]+", text):
            ready.file.add().MergeFromString(b64decode(text))
            ready.file[-1].name = name
            _mark_maps_as_listed(ready.file[-1].message_type)
        else:
            (folder / f"{number}.text").write_text(_MAP_ENTRY.sub(_STAND_IN, text), "utf-8")
            paths.append(f"-I{name}={number}.text")
    (folder / "ready").write_bytes(ready.SerializeToString())
    paths += [f"-I{name}={path}" for name, path in _SUPPLIED.items()]
    options = ["--descriptor_set_in=ready", "--descriptor_set_out=out", "--include_imports"]
    command = [sys.executable, "-m", "grpc_tools.protoc", *paths, *options, _ROOT]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, errors="replace", timeout=_TIMEOUT_S
    )
    if done.returncode < 0:
        raise OSError(f"protoc was ended by signal {-done.returncode}")
    if done.returncode:
        raise ValueError(" ".join(done.stderr.split()))
    return FileDescriptorSet.FromString((folder / "out").read_bytes())
