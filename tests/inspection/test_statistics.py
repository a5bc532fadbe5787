import pytest

from shaderloom.inspection.statistics import Figures, figures_of


@pytest.mark.parametrize(
    ("statistics", "figures", "spilled"),
    [
        ({}, Figures(), None),
        ({"Code Size": 96, "Number of GPRs": 8}, Figures(registers=8), None),
        ({"Registers used": 48, "STP Count": 3, "LDP Count": 5}, Figures(48, 3), True),
        ({"Spill Count": 0, "Scratch Memory Size": 1024}, Figures(None, 0, 1024), True),
        (
            {"Spills": 0, "Scratch Memory Size": 0, "Instructions": 7},
            Figures(None, 0, 0, None, 7),
            False,
        ),
        ({"VGPRs": 24, "Spilled SGPRs": 58, "Spilled VGPRs": 0}, Figures(24, 0), False),
        ({"Spill Size": 4096, "TMU Spills": 4096}, Figures(None, None, 4096), True),
        ({"Register Count": 32, "Local Memory Size": 1 << 36}, Figures(32, None, 0), False),
        (
            {"Register Count": 255, "Local Memory Size": (1 << 36) + 16},
            Figures(255, None, 16),
            True,
        ),
    ],
)
def test_drivers_names_become_figures(statistics, figures, spilled):
    assert figures_of(statistics) == figures
    assert figures.spilled is spilled
