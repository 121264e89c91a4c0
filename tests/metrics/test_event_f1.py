"""The event-level F1 score."""

import pytest

from sklearn_seqhmm.metrics import event_f1_score


@pytest.mark.parametrize(
    ("true_labels", "predicted_labels", "options", "expected"),
    [
        (["aaaa.."], ["aaa..."], {}, 1),
        (["aaaa.."], ["aa...."], {}, 0),  # the overlap must exceed 0.5
        (["aaaa.."], ["bbbb.."], {}, 0),
        (["aaaa.."], ["aaa..b"], {}, 2 / 3),
        (["aaaaa"], ["aa.aa"], {"min_overlap": 0.1}, 2 / 3),  # one true positive, not two
        (["aaa.aaa"], ["a.aaa.a"], {"min_overlap": 0}, 4 / 5),
        (["aa.bb"], ["aa..b"], {"min_overlap": 1}, 1 / 2),
        (["aa", "aa"], ["aa", ".."], {}, 2 / 3),  # events end with their sequence
        (["aa", "aa"], ["aa", ".."], {"sample_weight": [2, 1]}, 4 / 5),
        (["aa..."], ["bb..."], {"background": None}, 1 / 2),
        (["..."], ["..."], {}, 1),
        (["..."], [".a."], {}, 0),
    ],
)
def test_event_f1_matches_expected(true_labels, predicted_labels, options, expected):
    y = [[list(text) for text in values] for values in (true_labels, predicted_labels)]
    assert event_f1_score(*y, **{"background": "."} | options) == pytest.approx(expected)
