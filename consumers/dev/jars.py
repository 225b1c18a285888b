"""Downloading Apache Kafka's jars once, into the user's cache."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from stream_nb.errors import StreamNBError

KAFKA_VERSION = "4.4.0"
_COORDINATES = (f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36")


def kafka_jars() -> Path:
    """Return the folder of Kafka's jars, which the first call on a machine downloads."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    jars = cache / "stream-nb" / f"kafka-{KAFKA_VERSION}"
    if jars.is_dir():
        return jars
    print(
        f"Downloading Apache Kafka {KAFKA_VERSION} (44 MB, once) from Maven Central to {jars}",
        file=sys.stderr,
    )
    try:
        _install(jars)
    except (OSError, RuntimeError) as error:
        raise StreamNBError(
            f"could not download Apache Kafka {KAFKA_VERSION} to {jars}: {error}. Check the "
            "network (HTTPS_PROXY is honoured) and that the folder can be written, then try again."
        ) from error
    return jars


def _install(jars: Path) -> None:
    """Download the jars into a private folder, and rename that to `jars` once it is whole.

    jgo writes each file in place, so an interrupted or concurrent download could otherwise leave
    half a jar in the cache.
    """
    jars.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jars.parent, prefix="download-") as scratch:
        staged = Path(scratch, "jars")
        staged.mkdir()
        for jar in _download(Path(scratch, "repository")):
            shutil.copy(jar, staged)
        try:
            staged.rename(jars)
        except OSError:
            if not jars.is_dir():  # else another process finished first
                raise


def _download(repository: Path) -> list[Path]:
    """Fetch Kafka and what it needs at run time from Maven, and return the jars' paths."""
    # Not `jgo.build`, which also downloads a JDK of its own to classify the jars.
    from jgo.config import GlobalSettings
    from jgo.maven import MavenContext

    maven = MavenContext(repo_cache=repository, local_repos=[GlobalSettings.load().repo_cache])
    wanted = [maven.create_dependency(name) for name in _COORDINATES]
    direct, transitive = maven.resolver.resolve(wanted)
    needed = direct + [each for each in transitive if each.scope in ("compile", "runtime")]
    return [dependency.artifact.resolve() for dependency in needed]
