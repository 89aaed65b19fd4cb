"""A run's way to a worker that shares no disk, and its folder's way back.

The worker keeps each file at its path on this machine, under a folder `root`. Relative paths stay
as they are, absolute ones gain that root, and what comes back loses it again.
"""

import io
import json
import os
import pickle
import shutil
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml

from datamodules.sources.database.module import Database
from datamodules.sources.database.schema import table_files
from datamodules.storage.addresses import database_file, engine_of, file_url, sqlite_connection
from datamodules.storage.cache import cache_dir
from zoo.config.objects import is_object
from zoo.config.resolved import Config
from zoo.experiments.pools import inputs, transfer
from zoo.experiments.pools.jobs import Job
from zoo.storage import checkpoint as checkpoints
from zoo.storage.client_paths import WORKER_ROOT, as_on_client, mapped
from zoo.storage.json_files import write_record
from zoo.storage.signing import signature


class Parcel(NamedTuple):
    """A job for one worker. `files` are those that it lacks, by their paths under its root."""

    config: bytes
    files: dict[str, Path | bytes]
    environment: dict[str, str]


def under_root(path: Path) -> str:
    return os.path.abspath(path.expanduser()).lstrip("/")  # noqa: PTH100


class Depot:
    """What goes out to any worker. `scratch` holds copies of databases."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._listed: dict[str, dict[str, Path]] = {}
        self._sources: dict[Path, Path] = {}
        #: What Python gave, by id. Holding them keeps their ids from being used again.
        self._objects: dict[int, Any] = {}

    def pack(self, job: Job, root: str, has: set[str]) -> Parcel:
        config = job.config.derive(job.changes)
        files: dict[str, Path | bytes] = {**self._data_files(config)}
        files |= {under_root(file): file for file in inputs.model_files(config)}
        mover = _Mover(root, files)
        if (schema := _schema_file(config)) and under_root(schema) not in has:
            files[under_root(schema)] = mover.schema(schema)
        pickled = self._pickled(config, mover, files, has)
        lacking = {name: source for name, source in files.items() if name not in has}
        environment = inputs.environment_of(config) | {WORKER_ROOT: root}
        environment["ZOO_DATA_DIR"] = f"{root}/{under_root(cache_dir())}"
        environment["ZOO_KEY_FILE"] = f"{root}/.zoo/key"  # What comes back is signed here.
        return Parcel(pickled, lacking, environment)

    def _data_files(self, config: Config) -> dict[str, Path]:
        objects = config.objects("data") | {"": config.instances.get("data")}
        ids = [id(each) for each in objects.values() if is_object(each)]
        key = repr((config.data, ids, config.model.cls.preferred_task, config.init_from))
        if key not in self._listed:
            files = inputs.data_files(config)
            files += filter(Path.is_file, [Path(f"{file}.wal") for file in files])  # DuckDB's log.
            self._listed[key] = {under_root(file): self._whole(file) for file in files}
        return self._listed[key]

    def _whole(self, file: Path) -> Path:
        """A SQLite file may lack its latest rows, or be written to while it is sent."""
        if file not in self._sources:
            source = file
            if engine_of(file) == "sqlite":
                source = self._scratch / str(len(self._sources))
                with closing(sqlite_connection(file)) as db, closing(sqlite3.connect(source)) as to:
                    db.backup(to)
            self._sources[file] = source
        return self._sources[file]

    def _pickled(
        self, config: Config, mover: "_Mover", files: dict[str, Path | bytes], has: set[str]
    ) -> bytes:
        """The config with the worker's paths. Each object in it is added to `files`."""
        names: dict[int, str] = {}

        def dumps(value: Any) -> bytes:
            class Sharing(pickle.Pickler):
                def persistent_id(self, part: Any) -> str | None:
                    name = None if part is value else names.get(id(part))
                    return name and f"{mover.root}/{name}"

            Sharing(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
            return stream.getvalue()

        def share(given: Any, sent: Any) -> Any:
            self._objects[id(given)], name = given, f".zoo/{id(given)}"
            if name not in has and name not in files:
                files[name] = dumps(sent)
            names[id(sent)] = name
            return sent

        def moved(value: Any) -> Any:
            if type(value) is list and is_object(value):  # Such as thousands of graphs.
                return share(value, mapped(value, mover.path))
            return mapped(value, lambda x: share(x, x) if is_object(x) else mover.path(x))

        make, (settings,) = config.__reduce__()
        values = {key: moved(value) for key, value in settings.values.items()}
        instances = {}
        for kind, sent in settings.instances.items():
            if kind == "data":  # It is a copy.
                vars(sent).update(mapped(vars(sent), mover.path))
            instances[kind] = share(config.instances[kind], sent)
        # This machine has admitted the code that they name, which the worker could not tell.
        settings = replace(settings, values=values, instances=instances, safe=False)
        return dumps(_Made(make, settings))


def _schema_file(config: Config) -> Path | None:
    """It is the one input that names others."""
    given = config.given.get("data.schema")
    if not issubclass(config.data.cls, Database) or not isinstance(given, str | os.PathLike):
        return None
    files = table_files(given)
    return files[0] if len(files) > 1 and files[0] == Path(given).expanduser() else None


class _Made:
    """Is unpickled as `make(argument)`."""

    def __init__(self, make: Any, argument: Any) -> None:
        self.recipe = make, (argument,)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


class _Mover:
    """Leads absolute paths to the worker's copies of these files and their folders."""

    def __init__(self, root: str, files: Iterable[str]) -> None:
        self.root = root
        self._known = {str(each) for name in files for each in (name, *Path(name).parents)}

    def path(self, value: Any) -> Any:
        if not isinstance(value, str | Path):
            return value
        with suppress(RuntimeError):  # Such as `~text`, which is nobody's home.
            in_url = database_file(str(value))
            path = in_url or Path(value).expanduser()
            if path.is_absolute() and under_root(path) in self._known:
                there = Path(f"{self.root}{path}")
                return file_url(str(value)[:6].lower(), there) if in_url else type(value)(there)
        return value

    def schema(self, file: Path) -> bytes:
        content = file.read_bytes()
        with suppress(yaml.YAMLError):  # The worker says what is wrong with it.
            events = list(yaml.parse(content, yaml.BaseLoader))
            for event in events:
                if isinstance(event, yaml.ScalarEvent):
                    event.value = self.path(event.value)
            content = yaml.emit(events).encode()
        return content


def unpack(batches: Iterable[transfer.Batch], folder: Path, root: str) -> None:
    """Make `folder` that of a run which was trained here, in one step."""
    arriving = folder.with_name(f".{folder.name}.arriving")
    shutil.rmtree(arriving, ignore_errors=True)
    try:
        for batch in batches:
            transfer.store(arriving, batch)
        for path in arriving.rglob("*.ckpt"):
            with suppress(pickle.UnpicklingError):  # A callback's own may hold anything.
                content = as_on_client(torch.load(path, "cpu", weights_only=True), root)
                if isinstance(content, dict) and "signature" in content:
                    checkpoints.write(content | {"signature": signature(content)}, path)
        for path in arriving.rglob("result.json"):
            write_record(as_on_client(json.loads(path.read_bytes()), root), path)
        shutil.rmtree(folder, ignore_errors=True)
        if arriving.exists():
            arriving.rename(folder)
    finally:
        shutil.rmtree(arriving, ignore_errors=True)
