"""Times, frame times and doses in a sample sheet."""

import numpy as np
import pandas as pd
import pytest

from cytojax.errors import InputError
from cytojax.io.quantities import parse_doses, parse_frame_times, parse_hours


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"time": ["1,5", "30 min", "2d", ""]}, [1.5, 0.5, 48, np.nan]),
        ({"time_min": [90, 30]}, [1.5, 0.5]),
        ({"time_of_day": ["noon"]}, [np.nan]),
    ],
)
def test_parse_hours_converts_cell_and_column_units(columns, expected):
    np.testing.assert_allclose(parse_hours(pd.DataFrame(columns)), expected)


@pytest.mark.parametrize(
    ("columns", "expected", "expected_unit"),
    [
        ({"dose": ["0", "500 nM", "1,25 µM", "1e-1mM"]}, [0, 0.5, 1.25, 100], "µM"),
        ({"dose_nm": ["0", "5"]}, [0, 5], "nM"),
        ({"dose": ["0", "5 mg/kg", "n/a"]}, [0, 5, np.nan], "mg/kg"),
    ],
)
def test_parse_doses_returns_values_in_a_common_unit(columns, expected, expected_unit):
    doses, unit = parse_doses(pd.DataFrame(columns))
    np.testing.assert_allclose(doses, expected)
    assert unit == expected_unit


def test_parse_frame_times_returns_seconds():
    assert parse_frame_times({"frame_times_min": "0 0,5; 2"}) == [0, 30, 120]
    assert parse_frame_times({"frame_times_s": "", "condition": "WT"}) == []
    with pytest.raises(InputError, match="needs a unit"):
        parse_frame_times({"frame_times": "0 1"})


@pytest.mark.parametrize(
    ("parse", "cells", "message"),
    [
        (parse_doses, ["5", "5 nM"], "several units"),
        (parse_doses, ["high"], "not a number"),
        (parse_doses, ["1,250"], "decimal or thousands"),
        (parse_hours, ["3 weeks"], "use s, min, h or d"),
        (parse_hours, ["10:30"], "not a number"),
    ],
)
def test_ambiguous_quantity_is_rejected(parse, cells, message):
    with pytest.raises(InputError, match=message):
        parse(pd.DataFrame({"dose": cells, "time": cells}))
