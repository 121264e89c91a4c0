"""Scores, scorers, curves and plots for label lists and for frame labels."""

lazy from ._edits import edit_rate, make_edit_rate_scorer
lazy from ._events import event_f1_score, make_event_scorer
lazy from ._frames import frame_accuracy_score, make_frame_scorer
lazy from ._groups import cross_group_scores
lazy from ._lists import list_roc_curve, make_detection_rate_scorer, make_false_entries_scorer
lazy from ._motor import make_motor_scorer
lazy from ._plot.densities import StateDensityDisplay
lazy from ._plot.forecast import ForecastDisplay
lazy from ._plot.latency import LatencyCurveDisplay
lazy from ._plot.list_roc import ListRocCurveDisplay
lazy from ._plot.residuals import ResidualQuantileDisplay
lazy from ._plot.series import StateSeriesDisplay
lazy from ._plot.states import StateSequenceDisplay
lazy from ._streams import latency_curve, make_stream_scorer

__all__ = [
    "ForecastDisplay",
    "LatencyCurveDisplay",
    "ListRocCurveDisplay",
    "ResidualQuantileDisplay",
    "StateDensityDisplay",
    "StateSequenceDisplay",
    "StateSeriesDisplay",
    "cross_group_scores",
    "edit_rate",
    "event_f1_score",
    "frame_accuracy_score",
    "latency_curve",
    "list_roc_curve",
    "make_detection_rate_scorer",
    "make_edit_rate_scorer",
    "make_event_scorer",
    "make_false_entries_scorer",
    "make_frame_scorer",
    "make_motor_scorer",
    "make_stream_scorer",
]
