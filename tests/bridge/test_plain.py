import numpy as np
import pandas as pd

from stamapper.bridge.plain import from_plain, to_plain


def test_a_frame_keeps_its_values_and_its_gaps():
    frame = pd.DataFrame(
        {
            "type": pd.Categorical(["NA", None, "L2/3"], ["unused", "NA", "L2/3"]),
            "text": ["a", "", "é"],
            "gaps": ["a", None, "b"],
            "score": np.array([0.5, np.nan, 1], np.float32),
            "large": [1, 2**40, -1],
            "counted": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
        },
        ["x", "y", "z"],
    )
    back = from_plain(to_plain(frame))
    assert list(back.index) == list(frame.index)
    assert list(back["type"].cat.categories) == ["unused", "NA", "L2/3"]
    for name, column in frame.items():
        assert list(back[name].isna()) == list(column.isna())
        assert list(back[name].dropna()) == list(column.dropna())


def test_empty_and_single_values_keep_their_shape():
    value = {"one": np.array(["a"], object), "none": np.array([], object), "frame": pd.DataFrame(index=["a", "b"])}
    back = from_plain(to_plain(value | {"scalar": np.float32(0.5)}))
    assert {name: back[name].shape for name in value} == {"one": (1,), "none": (0,), "frame": (2, 0)}
    assert type(back["scalar"]) is float
