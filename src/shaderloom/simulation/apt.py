"""Downloading Debian's packages with the host's apt: verified, with no root, installing nothing."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from shaderloom.core.errors import DeviceError
from shaderloom.simulation.bundles import STABLE, Bundle

PROGRAMS = ("apt-get", "dpkg-deb")
DEFAULT_MIRROR = "http://deb.debian.org/debian"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

# apt reads this after the host's settings, so proxies and credentials still apply.
_SETTINGS = """\
#clear APT::Architectures;
#clear APT::Default-Release;
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
APT::Get::AllowUnauthenticated "false";
APT::Get::List-Cleanup "false";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Update::Error-Mode "any";
Acquire::AllowDowngradeToInsecureRepositories "false";
Acquire::AllowInsecureRepositories "false";
Acquire::AllowReleaseInfoChange "true";
Acquire::Languages "none";
Acquire::Retries "2";
Debug::NoLocking "true";
"""
_UNSIGNED = re.compile(r"NO_PUBKEY|Missing key|is not signed")


def download(bundle: Bundle, lists: Path, work: Path) -> list[Path]:
    """Fetch a bundle's packages into `work`, an empty folder. `lists` keeps the indexes."""
    for folder in (lists / "partial", work / "archives/partial", work / "keys", work / "none"):
        folder.mkdir(parents=True, exist_ok=True)
    (work / "apt.conf").write_text(_SETTINGS)
    (work / "status").write_text("".join(_installed(name, bundle) for name in bundle.without))
    shutil.copy(KEYRING if KEYRING.is_file() else _fetch_keyring(work), work / "keys")
    options = {
        "APT::Architecture": bundle.architecture,
        "APT::Architectures::": bundle.architecture,
        "Dir::Etc::Preferences": work / "none/preferences",
        "Dir::Etc::PreferencesParts": work / "none",
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": work / "none",
        "Dir::Etc::Trusted": work / "none/trusted.gpg",
        "Dir::Etc::TrustedParts": work / "keys",
    }
    apt = [*_private_apt(lists, work), *_flags(options.items())]
    failures = []
    for mirror in mirrors():
        suites = dict.fromkeys((STABLE, bundle.suite))
        (work / "sources.list").write_text("".join(f"deb {mirror} {s} main\n" for s in suites))
        try:
            run([*apt, "update"])
            run([*apt, "--download-only", "-t", bundle.suite, "install", *bundle.packages])
        except DeviceError as error:
            failures.append(str(error))
        else:
            return sorted((work / "archives").glob("*.deb"))
    if any(_UNSIGNED.search(failure) for failure in failures):
        failures.append(
            f"Debian {STABLE}'s signatures could not be verified. "
            "Install debian-archive-keyring 2023.3 or newer."
        )
    raise DeviceError("\n".join(failures))


def mirrors() -> list[str]:
    """The Debian mirrors that the host's apt uses, if it uses any, and then Debian's own."""
    # apt knows who publishes a source only after an update. Before that, go by the address.
    found = _sources("Origin: Debian", "Label: Debian") or [
        source
        for source in _sources("--no-release-info", "Component: main")
        if source.endswith(("/debian", "/debian.list"))
    ]
    return list(dict.fromkeys([*found, DEFAULT_MIRROR]))


def run(command: list[str], folder: Path | None = None) -> str:
    """Return a program's output, or raise its complaints."""
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        said = (done.stdout + done.stderr).strip() or f"exit status {done.returncode}"
        raise DeviceError(f"{Path(command[0]).name} failed: {said}")
    return done.stdout


def _sources(*filters: str) -> list[str]:
    try:
        listing = run(["apt-get", "indextargets", "--format", "$(REPO_URI)", *filters])
    except DeviceError:
        return []
    return [source.rstrip("/") for source in listing.split()]


def _fetch_keyring(work: Path) -> Path:
    """Ubuntu does not install Debian's keys, but has them in a package that it signs itself."""
    lists = work / "host-lists"
    (lists / "partial").mkdir(parents=True)
    apt = _private_apt(lists, work)
    try:
        # Some other source of the host's may be down or unsigned, and apt then leaves it out.
        with suppress(DeviceError):
            run([*apt, "update"])
        run([*apt, "download", "debian-archive-keyring"], work)
    except DeviceError as error:
        raise DeviceError(
            f"{error}\nDebian's signatures cannot be verified without its keys. "
            "Install the package debian-archive-keyring."
        ) from None
    [package] = work.glob("*.deb")
    run(["dpkg-deb", "--extract", str(package), str(work / "keyring")])
    return work / "keyring/usr/share/keyrings" / KEYRING.name


def _private_apt(lists: Path, work: Path) -> list[str]:
    """An apt that writes to these two folders alone."""
    options = {
        # As root, apt would download as a user who cannot reach the cache.
        "APT::Sandbox::User": "root",
        "Dir::Cache": work,
        "Dir::Cache::Archives": work / "archives",
        "Dir::Cache::pkgcache": work / "packages.bin",
        "Dir::Cache::srcpkgcache": "",
        "Dir::Log": work,
        "Dir::State": work,
        "Dir::State::Lists": lists,
        "Dir::State::status": work / "status",
    }
    return ["apt-get", "-qq", "-c", str(work / "apt.conf"), *_flags(options.items())]


def _flags(options: Iterable[tuple[str, object]]) -> list[str]:
    return [word for name, value in options for word in ("-o", f"{name}={value}")]


def _installed(package: str, bundle: Bundle) -> str:
    """A record that makes apt believe a package installed, and newer than any other."""
    return (
        f"Package: {package}\nStatus: install ok installed\n"
        f"Architecture: {bundle.architecture}\nVersion: 99:0\n\n"
    )
