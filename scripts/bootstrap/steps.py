"""Set-up steps that happen once, survive interruption and wait for each other."""

import fcntl
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VENV = ROOT / ".venv"
STAMPS = VENV / "stamps"
LOCK = VENV / "setup.lock"

_held_locks: list[int] = []


class SetupError(Exception):
    """Set-up cannot go on; the message says what to do."""


def say(message: str) -> None:
    """Report on stderr, because stdout belongs to the command."""
    print(f"run: {message}", file=sys.stderr, flush=True)


def call(command: Sequence[str | Path], advice: str) -> None:
    """Run an installer, which leaves the command's stdin and stdout alone."""
    words = [str(word) for word in command]
    # The installer inherits the lock, so it stays held if only this process is killed.
    status = subprocess.call(
        words, stdin=subprocess.DEVNULL, stdout=sys.stderr, pass_fds=_held_locks
    )
    if status != 0:
        raise SetupError(f"`{shlex.join(words)}` failed with status {status}. {advice}")


@contextmanager
def locked() -> Iterator[None]:
    """Keep every other `./run` of this checkout from installing."""
    VENV.mkdir(exist_ok=True)
    with LOCK.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another ./run to finish setting up")
            fcntl.flock(lock, fcntl.LOCK_EX)
        _held_locks.append(lock.fileno())
        try:
            yield
        finally:
            _held_locks.pop()


def once(name: str, inputs: object, product: Path, action: Callable[[], None]) -> None:
    """Do `action`, unless it has finished before with equal inputs and its product is there."""
    stamp, content = STAMPS / name, repr(inputs).encode()

    def done() -> bool:
        try:
            return product.exists() and stamp.read_bytes() == content
        except FileNotFoundError:
            return False

    if done():
        return
    with locked():
        if done():
            return
        stamp.unlink(missing_ok=True)
        action()
        STAMPS.mkdir(exist_ok=True)
        stamp.write_bytes(content)


def add_path(env: dict[str, str], name: str, path: Path, *, first: bool) -> None:
    """Add to a search path, once: `./run` may be running inside another."""
    others = [part for part in env.get(name, "").split(os.pathsep) if part and part != str(path)]
    env[name] = os.pathsep.join([str(path), *others] if first else [*others, str(path)])
