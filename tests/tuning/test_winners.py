"""Stored winners, and their effect on lookups. version-1.json must open in every later release."""

from dataclasses import replace
from pathlib import Path

import pytest

import shaderloom as sl
from kernel_projects import capabilities
from shaderloom.core.capabilities import Needs
from shaderloom.registry import winners
from shaderloom.registry.interface import Interface
from shaderloom.registry.manifest import Manifest, Record, write_manifest

STORED = (Path(__file__).parent / "version-1.json").read_text()
DEFAULT, WINNER = "fill_width64_unroll1", "fill_width128_unroll2"


def library(digest="a" * 64):
    records = [
        Record(
            f"fill_width{width}_unroll{unroll}",
            "fill",
            axes={},
            constants={"width": width, "unroll": unroll},
            parameters={},
            needs=Needs(workgroup_size=(width, 1, 1)),
            interface=Interface(),
            digest=digest,
        )
        for width in (64, 128)
        for unroll in (1, 2)
    ]
    return sl.Registry([Manifest(Path("unused"), write_manifest(records))])


@pytest.fixture
def stored():
    path = winners.path_for(capabilities())
    path.parent.mkdir(parents=True)
    path.write_text(STORED)
    return path


def test_omitted_constants_take_the_best_that_matches(stored):
    registry, device = library(), capabilities()
    assert registry.lookup("fill", device=device).name == WINNER
    assert registry.lookup("fill", device=device, width=64).name == "fill_width64_unroll2"
    assert registry.lookup("fill", device=device, unroll=1).name == "fill_width128_unroll1"
    assert registry.lookup("fill", device=device, width=64, unroll=1).name == DEFAULT
    assert registry.lookup(DEFAULT, device=device).name == DEFAULT
    assert registry.lookup("fill").name == DEFAULT


def test_a_weakened_device_gets_the_best_that_it_can_run(stored):
    device = capabilities(maxComputeWorkGroupInvocations=64)
    assert library().lookup("fill", device=device).name == "fill_width64_unroll2"


def test_winners_are_for_one_device_driver_and_module(stored):
    for device in (replace(capabilities(), name="Other"), replace(capabilities(), driver="2.0")):
        assert library().lookup("fill", device=device).name == DEFAULT
    assert library("b" * 64).lookup("fill", device=capabilities()).name == DEFAULT


def test_the_file_is_read_once_for_a_device(stored):
    registry, device = library(), capabilities()
    registry.lookup("fill", device=device)
    stored.unlink()
    assert registry.lookup("fill", device=device, unroll=1).name == "fill_width128_unroll1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (STORED[:90], "is damaged"),
        ("[]", "is damaged"),
        ("\udcff", "is damaged"),
        (STORED.replace(f'["{DEFAULT}"]', '"fill"'), "is damaged"),
        (STORED.replace(f'"{WINNER}"', "[]"), "is damaged"),
        (STORED.replace('"version": 1', '"version": 2'), "has version 2"),
        (STORED.replace("shaderloom-tuning", "other"), "is not a file of tuning results"),
        (STORED.replace("Small GPU", "Other"), "another device"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_ignored_with_a_warning_and_replaced(stored, content, message):
    stored.write_bytes(content.encode(errors="surrogateescape"))
    with pytest.warns(RuntimeWarning, match=message):
        assert library().lookup("fill", device=capabilities()).name == DEFAULT
    with pytest.warns(RuntimeWarning, match=message):
        winners.replace(capabilities(), [], [winners.Ranking("a" * 64, (WINNER, DEFAULT), ())])
    assert library().lookup("fill", device=capabilities()).name == WINNER


def test_storing_keeps_the_winners_of_other_modules(stored):
    other = winners.Ranking("b" * 64, ("fill_width64_unroll2", DEFAULT), ())
    winners.replace(capabilities(), other.keys, [other])
    assert library().lookup("fill", device=capabilities()).name == WINNER
    assert library("b" * 64).lookup("fill", device=capabilities()).name == other.best_first[0]


def test_a_cache_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert library().lookup("fill", device=capabilities()).name == DEFAULT
    with pytest.raises(sl.Error, match="SHADERLOOM_CACHE"):
        winners.replace(capabilities(), [])
