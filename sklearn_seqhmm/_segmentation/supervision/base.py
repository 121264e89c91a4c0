"""The interface of frame-label and transcript supervision."""

from dataclasses import dataclass

from ..._parallel import Threads
from ..._typing import Array, BoolArray
from ..graph.constraints import EmissionModel
from ..graph.label_graph import LabelNgram
from ..graph.segments import Segments


@dataclass(frozen=True)
class Supervision:
    """Label codes that constrain some spans of the concatenated sequences."""

    spans: Segments
    allowed: BoolArray  # (n_labels, n_labels) the allowed label transitions

    @property
    def n_frames(self) -> int:
        """The number of concatenated frames up to the end of the last span."""
        return int(self.spans.begins[-1] + self.spans.lengths[-1])

    def check_feasibility(self, classes: Array) -> None:
        """Raise ValueError if no path is consistent with the labels."""
        raise NotImplementedError

    def drop_distant_frames(self) -> Supervision:
        """Return a supervision without the frames that no label constrains."""
        return self

    def initialize_segments(self) -> Segments:
        """Return initial segments consistent with the labels, ignoring the features."""
        raise NotImplementedError

    def align(
        self, emission_model: EmissionModel, ngram: LabelNgram, threads: Threads, scale: float = 1
    ) -> Segments:
        """Return the best consistent segmentation; `scale` weights the emissions."""
        raise NotImplementedError
