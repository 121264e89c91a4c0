"""A training set whose sequences stay in a Dask bag."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.categories import find_categories
from ..._data.data_frames import find_common_dtype
from ..._data.factors import find_levels, get_declared_levels
from ..._data.labels import validate_labels
from ..._data.readers import Reader
from ..._data.sequences import Layout, check_not_empty, collect_sequences, find_layout, to_table
from ..._kernels.core.sequences import Sequences
from ..._kernels.features.feature_moments import compute_feature_moments, pool_moments
from ..._kernels.features.feature_values import profile_values
from ..._model.model import Model
from ..._model.statistics import Statistics
from ..._parallel import Threads
from ..._typing import Array, FloatArray, IntArray
from ...emissions._base import CHANCE_IMPROVEMENT_NATS
from ...emissions._point_masses import PointMass
from ...emissions._scale import Scale
from ...inference import _passes as passes
from ..column_groups import ColumnGroups, find_factor_levels
from ..em.loop import EStep, TrainingResult
from ..initialization.subsample import MAX_UNSAMPLED_FRAMES, sample_stratified
from ..jobs import Job
from ..online.replay import with_uniform_start
from ..refitting import refit_job
from ..survey import Survey
from ..training_set import TrainingSet, TrainingSettings, add_implied_transitions
from .cluster import Partitions, RemoteTrainer, is_bag
from .lockstep import run_in_lockstep
from .materialization import ITERATOR_ERROR_HINT

# The sample has MAX_UNSAMPLED_FRAMES frames per class, or fewer to stay within
# MAX_SAMPLE_VALUES; the minimums keep it representative.
MAX_SAMPLE_VALUES, MIN_SAMPLE_FRAMES, MIN_SAMPLE_CHUNKS = 2**22, 4096, 8
# Each class's least likely chunks join its sample. Short ones reveal a brief regime.
CHUNK_FRAMES, MAX_WORST_FRAMES = 128, 8192

type MaskFunction = Callable[[Sequences], Sequences]
# By class label: the statistics, whether a category was unseen, and the outlier count.
type ClassStatistics = dict[Hashable, tuple[Statistics, bool, int]]
# By class label: chunks with their negative log-likelihoods per frame, highest first.
type WorstChunks = dict[Hashable, list[tuple[float, FloatArray]]]
# By factor: the levels that its dtype declares, and those that occur.
type PartitionLevels = dict[int, tuple[list[object], set[object]]]


def build_training_set(
    settings: TrainingSettings,
    X: Any,
    y: Any,
    sample_weight: Any,
    init: Any,
    is_labelled: bool = False,
) -> TrainingSet:
    """Return the training set for a collection of sequences, or a Dask bag."""
    if not is_bag(X):
        return TrainingSet(settings, X, sample_weight, init)
    if sample_weight is not None or (is_labelled and y is not None):
        raise ValueError(
            "If X is a Dask bag, y and sample_weight must be None. A classifier takes "
            "a bag of (sequence, label) pairs."
        )
    return BagTrainingSet(settings, X, init, is_labelled)


class Part(NamedTuple):
    """The sequences of one partition, and their classes; without classes, zeros."""

    items: Any  # as the user gave them, or encoded arrays
    y: Array


class PartitionMetadata(NamedTuple):
    """The columns of one partition, if it is not empty, and its size by class label."""

    layout: Layout | None
    sequence_counts: Counter[Hashable]
    frame_counts: Counter[Hashable]


class BagTrainingSet(TrainingSet):
    """A training set that initializes on a bounded sample, and runs EM on the bag.

    `sequences` is the sample, and `y` has its classes. Its `weights` sum to the
    sequence count of each class.
    """

    def __init__(self, settings: TrainingSettings, bag: Any, init: Any, is_labelled: bool) -> None:
        self.parts = self._read_partitions(settings, bag, init, is_labelled)
        self.mask_runs: MaskFunction = _mask_nothing
        self._draw_sample()

    def _read_partitions(
        self, settings: TrainingSettings, bag: Any, init: Any, is_labelled: bool
    ) -> Partitions:
        """Find the columns, sizes and categories, and return the encoded partitions.

        A cluster releases the raw partitions once this returns and they are encoded.
        """
        raw = Partitions.from_bag(bag)
        metadata = raw.map(partial(_read_metadata, is_labelled)).compute()
        layouts, self._sequence_counts, self._frame_counts = zip(*metadata, strict=True)
        init_groups = self._choose_columns(settings, _merge_layouts(layouts), init)
        self.check_additive_statistics("A Dask bag")
        sequence_counts = [sizes.total() for sizes in self._sequence_counts]
        parts = raw.map(partial(_load_partition_again, is_labelled), sequence_counts)
        init_groups = self._expand_factors(init_groups, partial(_find_levels, parts, self.layout))
        self.categories = init_groups.get_categories() if init_groups else [None] * len(self.labels)
        if not init_groups and any(
            column_group.family._is_categorical for column_group in self.column_groups
        ):
            find = partial(_find_partition_categories, self.column_groups, self.layout)
            names = [self.layout.describe(column) for column in self.column_groups.columns]
            self.categories = parts.map(find).reduce(partial(_merge_categories, names))
        return parts.map(partial(_encode_partition, self.build_reader())).persist()

    def _draw_sample(self) -> None:
        """Sample the chunks that contain evenly spaced frames of each class."""
        sizes: Counter[Hashable] = sum(self._sequence_counts, Counter())
        self._total_frame_counts: Counter[Hashable] = sum(self._frame_counts, Counter())
        self.n_frames = self._total_frame_counts.total()
        self._classes = np.unique(validate_labels(list(sizes))).tolist()
        frame_budget = int(
            np.clip(
                MAX_SAMPLE_VALUES // (len(sizes) * len(self.labels)),
                MIN_SAMPLE_FRAMES,
                MAX_UNSAMPLED_FRAMES,
            )
        )
        is_ordered = isinstance(self.settings.topology, str) and self.settings.topology != "ergodic"
        max_chunk_frames = self.n_frames if is_ordered else frame_budget // MIN_SAMPLE_CHUNKS
        sample_indices: list[dict[Hashable, IntArray | None]] = [{} for _ in self._frame_counts]
        for label, total in self._total_frame_counts.items():
            ends = np.cumsum([lengths[label] for lengths in self._frame_counts])
            count = -(-frame_budget // min(total // sizes[label], max_chunk_frames))
            frame_indices = sample_stratified(count, total) if total > frame_budget else None
            for partition_indices, end, lengths in zip(
                sample_indices, ends, self._frame_counts, strict=True
            ):
                first = end - lengths[label]
                partition_indices[label] = (
                    frame_indices
                    if frame_indices is None
                    else frame_indices[(first <= frame_indices) & (frame_indices < end)] - first
                )
        partition_chunks = self.parts.map(
            partial(_extract_chunks, max_chunk_frames), sample_indices
        ).compute()
        chunks, labels = zip(
            *(pair for pairs in partition_chunks for pair in pairs or ()), strict=True
        )
        chunk_counts = Counter(labels)
        self.sequences, self.y = Sequences(list(chunks)), np.array(labels)
        self.weights = np.array([sizes[label] / chunk_counts[label] for label in labels])

    def measure(self, known_masses: Sequence[PointMass] | None = None) -> None:
        """Survey the sample, and take the moments from the whole bag."""
        super().measure(known_masses)
        if not (column_count := len(self.scale.mean)):
            return
        measured = self.parts.map(
            partial(_compute_partition_moments, self.mask_runs, self.survey)
        ).compute()
        moments = pool_moments([m for m in measured if m is not None], np.zeros(column_count))
        profile = profile_values(self.survey.mask(self.sequences), self.weights, *moments)
        scale = Scale(*moments, *profile)._replace(resolution=self.scale.resolution)
        self.survey = self.survey._replace(scale=scale)

    def _check_support(self, check: Callable[[Sequences, FloatArray], None]) -> None:
        self.parts.map(partial(_check_partition, check)).compute()

    def train(self, jobs: list[Job]) -> list[TrainingResult]:
        """Initialize each class's model on the sample, and run EM on the whole bag."""
        self.check_regressors()
        initial_models: list[Any] = [job.start for job in jobs]
        if not isinstance(initial_models[0], Model):
            initial_models = [run.model for run in super().train(jobs)]
            initial_models = self._add_missed_regimes(jobs, initial_models)
        has_unseen: dict[int, bool] = {}
        # By class and log-likelihood, since EM may reject its last model.
        outlier_counts: dict[tuple[int, float], int] = {}

        def run_e_steps(models: dict[int, Model]) -> dict[int, Statistics]:
            totals = self._run_e_step({self._classes[k]: models[k] for k in models})
            statistics = {}
            for k in models:
                statistics[k], has_unseen[k], count = totals[self._classes[k]]
                outlier_counts[k, statistics[k].log_likelihood] = count
            return statistics

        def train_class(k: int, e_step: EStep) -> TrainingResult:
            frame_count = self._total_frame_counts[self._classes[k]]
            trainer = RemoteTrainer(jobs[k].build_trainer(Threads()), e_step, frame_count)
            run = trainer.baum_welch(initial_models[k])
            count, density = outlier_counts[k, run.log_likelihood], run.model.outliers
            density = density and density._replace(outlier_count=count)
            model = run.model._replace(outliers=density)
            return run._replace(model=model, has_unseen=has_unseen[k])

        tasks = [partial(train_class, k) for k in range(len(jobs))]
        runs = run_in_lockstep(tasks, run_e_steps)
        return list(map(add_implied_transitions, runs, jobs, strict=True))

    def _add_missed_regimes(self, jobs: list[Job], models: list[Model]) -> list[Model]:
        """Search again with the least likely chunks; keep the better models."""
        class_jobs = dict(zip(self._classes, jobs, strict=True))
        best = dict(zip(self._classes, models, strict=True))
        sampled = {
            label: best[label]
            for label, job in class_jobs.items()
            if job.spec.n_states > 1 and sum(map(len, job.arrays)) < self._total_frame_counts[label]
        }
        if not sampled:
            return models
        is_ordered = jobs[0].spec.topology.is_left_right
        find_chunks = partial(_find_worst_chunks, is_ordered, self.mask_runs)
        worst = self._map_models(find_chunks, sampled).reduce(_merge_worst_chunks)
        refits = {}
        for label in sampled:
            job, chunks = class_jobs[label], [chunk for _, chunk in worst[label]]
            # The chunks have weight 1, and the sample represents all other frames.
            other_count = max(self._total_frame_counts[label] - sum(map(len, chunks)), 1)
            weights = np.repeat(
                [1, other_count / sum(map(len, job.arrays))], [len(chunks), len(job.arrays)]
            )
            refits[label] = refit_job(self, job, [*chunks, *job.arrays], weights).model
        before, after = self._run_e_step(sampled), self._run_e_step(refits)
        for label, model in refits.items():
            if (
                after[label][0].log_likelihood
                > before[label][0].log_likelihood + CHANCE_IMPROVEMENT_NATS
            ):
                best[label] = model
        return list(best.values())

    def _count_all_frames(self) -> int:
        """Count the frames of the whole bag, of which `sequences` is a sample."""
        return self._total_frame_counts.total()

    def _run_e_step(self, models: dict[Hashable, Model]) -> ClassStatistics:
        """Accumulate the statistics of each label's model, in one pass over the bag."""
        accumulate = partial(_accumulate_statistics, self.settings.n_jobs, self.mask_runs)
        return self._map_models(accumulate, models).reduce(_add_statistics)

    def _map_models(
        self, function: Callable[..., object], models: dict[Hashable, Model]
    ) -> Partitions:
        """Apply ``function(its labels' models, part)`` to the parts that have any."""
        partition_models = [
            {label: models[label] for label in sizes if label in models}
            for sizes in self._sequence_counts
        ]
        parts = self.parts.select(map(bool, partition_models))
        return parts.map(function, partition_models)


def _merge_layouts(partition_layouts: Iterable[Layout | None]) -> Layout:
    """Take the first partition's width, and the first names, as `find_layout` does."""
    if not (layouts := list(filter(None, partition_layouts))):
        raise ValueError(
            "The bag holds 0 sequences, while a minimum of 1 is required. " + ITERATOR_ERROR_HINT
        )
    width = layouts[0].n_features
    named = (each for each in layouts if each.names and each.n_features == width)
    return next(named, layouts[0])


def _find_levels(parts: Partitions, layout: Layout, columns: list[int]) -> dict[int, list[object]]:
    """Return the levels of those `columns` that are factors in any partition."""
    merged = parts.map(partial(_find_partition_levels, layout, columns)).reduce(_merge_levels)
    return {
        column: find_levels(np.fromiter(values, object), declared) or []
        for column, (declared, values) in merged.items()
    }


# The functions below run on the workers.


def _find_partition_levels(layout: Layout, columns: list[int], part: Part) -> PartitionLevels:
    levels = find_factor_levels(part.items, layout, columns, np.ones(len(part.y), bool))
    return {
        column: (get_declared_levels(part.items, layout, column) or [], set(values))
        for column, values in levels.items()
    }


def _merge_levels(first: PartitionLevels, second: PartitionLevels) -> PartitionLevels:
    return second | {
        column: (declared, values | second.get(column, ([], set()))[1])
        for column, (declared, values) in first.items()
    }


def _check_partition(check: Callable[[Sequences, FloatArray], None], part: Part) -> None:
    check(Sequences(part.items), np.ones(len(part.y)))


def _unpack_partition(is_labelled: bool, items: list[Any]) -> Part | None:
    if not items:
        return None
    if not is_labelled:
        return Part(collect_sequences(items), np.zeros(len(items), int))
    if not all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
        raise ValueError("A classifier needs a bag of (sequence, label) pairs.")
    X, y = zip(*items, strict=True)
    return Part(collect_sequences(list(X)), validate_labels(list(y)))


def _read_metadata(is_labelled: bool, items: list[Any]) -> PartitionMetadata:
    if (part := _unpack_partition(is_labelled, items)) is None:
        return PartitionMetadata(None, Counter(), Counter())
    labels = part.y.tolist()
    frame_counts: Counter[Hashable] = Counter()
    for index, (label, item) in enumerate(zip(labels, part.items, strict=True)):
        table = check_not_empty(to_table(item, f"Sequence {index}"), index)
        frame_counts[label] += len(table)
    return PartitionMetadata(find_layout(part.items), Counter(labels), frame_counts)


def _load_partition_again(is_labelled: bool, expected_count: int, items: list[Any]) -> Part | None:
    """Unpack a partition in which the first pass found `expected_count` sequences."""
    if len(items) != expected_count:
        raise ValueError(
            f"The partition held {expected_count} sequences when first loaded, and "
            f"now holds {len(items)}. Every load must give the same sequences. "
            + ITERATOR_ERROR_HINT
        )
    return _unpack_partition(is_labelled, items)


def _find_partition_categories(
    column_groups: ColumnGroups, layout: Layout, part: Part
) -> list[Array | None]:
    return column_groups.find_categories(part.items, layout, np.ones(len(part.y), bool))


def _merge_categories(
    column_names: list[str], first: list[Array | None], second: list[Array | None]
) -> list[Array | None]:
    """Return each column's categories in two partitions, validated as in one list."""
    merged = []
    for name, left, right in zip(column_names, first, second, strict=True):
        if left is None or right is None or not (len(left) and len(right)):
            merged.append(left if right is None or not len(right) else right)
        else:
            values = np.concatenate([left, right], dtype=find_common_dtype([left, right]))
            merged.append(find_categories(values, f"{name} of the bag", None))
    return merged


def _encode_partition(reader: Reader, part: Part) -> Part:
    return part._replace(items=list(reader.read_sequences(part.items).arrays))


def _extract_chunks(
    max_chunk_frames: int, frame_indices: dict[Hashable, IntArray | None], part: Part
) -> list[tuple[Array, Hashable]]:
    """Return each class's chunks that contain `frame_indices`; None selects all."""
    chunks = []
    for label, frames in frame_indices.items():
        arrays = [part.items[i] for i in (part.y == label).nonzero()[0]]
        if frames is not None and arrays:
            offsets = np.cumsum([0, *map(len, arrays)])
            sequence_indices = offsets.searchsorted(frames, side="right") - 1
            begins = (frames - offsets[sequence_indices]) // max_chunk_frames * max_chunk_frames
            spans = sorted(set(zip(sequence_indices.tolist(), begins.tolist(), strict=True)))
            arrays = [arrays[i][begin : begin + max_chunk_frames] for i, begin in spans]
        chunks += [(np.array(chunk), label) for chunk in arrays]
    return chunks


def _mask_nothing(sequences: Sequences) -> Sequences:
    return sequences


def _compute_partition_moments(mask_runs: MaskFunction, survey: Survey, part: Part) -> FloatArray:
    weights = np.ones(len(part.y))
    sequences = survey.mask(mask_runs(Sequences(part.items)))
    return compute_feature_moments(
        sequences, 0, len(weights), weights, len(survey.scale.mean), None
    )


def _group_by_label(part: Part) -> dict[Hashable, list[FloatArray]]:
    class_arrays = defaultdict(list)
    for label, frames in zip(part.y.tolist(), part.items, strict=True):
        class_arrays[label].append(frames)
    return class_arrays


def _find_worst_chunks(
    is_ordered: bool, mask_runs: MaskFunction, models: dict[Hashable, Model], part: Part
) -> WorstChunks:
    """Return each label's least likely chunks; if `is_ordered`, whole sequences."""
    class_arrays, worst = _group_by_label(part), {}
    for label, model in models.items():
        chunks = list(mask_runs(Sequences(class_arrays[label])).arrays)
        if not is_ordered:
            model = with_uniform_start(model)
            chunks = [
                chunk
                for frames in chunks
                for chunk in np.array_split(frames, -(-len(frames) // CHUNK_FRAMES))
            ]
        sequences = Sequences(chunks)
        scores = passes.score([model], sequences, Threads())[:, 0]
        losses = (-scores / sequences.lengths).tolist()
        selected = _select_worst(zip(losses, chunks, strict=True))
        worst[label] = [(loss, np.array(chunk)) for loss, chunk in selected]
    return worst


def _select_worst(chunks: Iterable[tuple[float, FloatArray]]) -> list[tuple[float, FloatArray]]:
    """Keep the chunks of highest loss, until they hold `MAX_WORST_FRAMES` frames."""
    ranked = sorted(chunks, key=lambda pair: -pair[0])
    totals = np.cumsum([len(chunk) for _, chunk in ranked])
    return ranked[: totals.searchsorted(MAX_WORST_FRAMES) + 1]


def _merge_worst_chunks(first: WorstChunks, second: WorstChunks) -> WorstChunks:
    return {
        label: _select_worst([*first.get(label, ()), *second.get(label, ())])
        for label in first | second
    }


def _accumulate_statistics(
    n_jobs: int | None, mask_runs: MaskFunction, models: dict[Hashable, Model], part: Part
) -> ClassStatistics:
    """Run the E-step of each label's model on that label's sequences in `part`."""
    class_arrays = _group_by_label(part)
    totals: ClassStatistics = {}
    for label, model in models.items():
        sequences = mask_runs(Sequences(class_arrays[label]))
        weights = np.ones(len(sequences))
        statistics = passes.run_e_step(model, sequences, weights, Threads(n_jobs))
        outlier_count = 0
        if sequences.has_outliers:
            is_outlier = passes.find_outliers(model, sequences, Threads(n_jobs))
            outlier_count = int(np.count_nonzero(is_outlier))
        totals[label] = statistics, sequences.has_unseen, outlier_count
    return totals


def _add_statistics(first: ClassStatistics, second: ClassStatistics) -> ClassStatistics:
    totals = first | second
    for label in first.keys() & second.keys():
        statistics, has_unseen, count = first[label]
        other, other_has_unseen, other_count = second[label]
        has_unseen = has_unseen or other_has_unseen
        totals[label] = statistics.add(other), has_unseen, count + other_count
    return totals
