"""Time `inference` on given log-likelihoods, beside dynamax, librosa and hmmlearn.

A peer's input is prepared beforehand in the form that suits it: exponentiated,
transposed, or stacked in float32 on dynamax's device. dynamax and librosa are compiled
beforehand. dynamax may use every core, and so may we.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy import jax
lazy from hmmlearn import _hmmc
lazy from librosa.sequence import viterbi

from benchmarks.peers import import_dynamax_inference
from benchmarks.speed.series import draw_chain
from benchmarks.timing import check_installed, measure_interleaved, print_ratio_summary
from sklearn_seqhmm import inference

JOBS = ["forward", "forward_backward", "viterbi"]


class Case(NamedTuple):
    n_states: int
    n_sequences: int
    n_frames: int
    is_time_varying: bool = False
    matches_model: bool = True  # whether the frames follow a sticky chain, as the model says

    def __str__(self):
        notes = ["per frame"] * self.is_time_varying + ["noise"] * (not self.matches_model)
        shape = f"{self.n_states} states, {self.n_sequences} x {self.n_frames}"
        return ", ".join([shape, *notes])

    def draw_problem(self, rng):
        """Return the start, and each sequence's transitions and log-likelihoods."""
        S, N, T = self[:3]
        startprob, transmat = draw_chain(S, rng)
        log_likelihoods = rng.normal(0, 1 if self.matches_model else 5, (N, T, S))
        if self.matches_model:
            states = rng.integers(S, size=(N, T // 10 + 1)).repeat(10, axis=1)
            log_likelihoods += 3 * np.eye(S)[states[:, :T]]
        if self.is_time_varying:
            transmat = transmat * rng.uniform(0.5, 2, (N, T - 1, S, S))
            transmat /= transmat.sum(axis=3, keepdims=True)
        return (startprob, transmat, log_likelihoods - log_likelihoods.max(axis=2, keepdims=True))


SHAPES = [(2, 1, 100), (3, 1, 2000), (2, 1, 100_000), (8, 1, 20_000), (64, 1, 1000)]
SHAPES += [(4, 1000, 30), (16, 20, 500)]
CASES = [Case(*shape, is_time_varying) for is_time_varying in (False, True) for shape in SHAPES]
CASES += [Case(256, 1, 500), Case(5, 1, 20_000, False, False)]
CASES += [Case(5, 1, 20_000, True, False)]


def build_our_calls(startprob, transmat, log_likelihoods):
    is_time_varying = transmat.ndim == 4
    if len(log_likelihoods) == 1:
        arguments = transmat[0] if is_time_varying else transmat, log_likelihoods[0]
    else:
        arguments = (list(transmat) if is_time_varying else transmat, list(log_likelihoods))
    return {job: partial(getattr(inference, job), startprob, *arguments, n_jobs=-1) for job in JOBS}


def build_hmmlearn_calls(startprob, transmat, log_likelihoods):
    """Use its scaled recursions, which are faster than logs but can underflow."""

    def compute_posteriors(b):
        _, alpha, scales = _hmmc.forward_scaling(startprob, transmat, b)
        beta = _hmmc.backward_scaling(startprob, transmat, b, scales)
        _hmmc.compute_scaling_xi_sum(alpha, transmat, beta, b)
        return alpha * beta / scales[:, None]

    if transmat.ndim > 2:
        return {}
    likelihoods, log_likelihoods = list(np.exp(log_likelihoods)), list(log_likelihoods)
    return {
        "forward": lambda: [_hmmc.forward_scaling(startprob, transmat, b)[1] for b in likelihoods],
        "forward_backward": lambda: [compute_posteriors(b) for b in likelihoods],
        "viterbi": lambda: [_hmmc.viterbi(startprob, transmat, x)[1] for x in log_likelihoods],
    }


def build_librosa_calls(startprob, transmat, log_likelihoods):
    if transmat.ndim > 2:
        return {}
    likelihoods = np.exp(log_likelihoods).swapaxes(1, 2)
    return {"viterbi": lambda: viterbi(likelihoods, transmat, p_init=startprob)}


def build_dynamax_calls(startprob, transmat, log_likelihoods):
    hmm = import_dynamax_inference()

    def run_filter(*arguments):
        actual = hmm.hmm_filter(*arguments)
        return actual.filtered_probs, actual.marginal_loglik

    def run_smoother(*arguments):
        actual = hmm.hmm_smoother(*arguments)
        return actual.smoothed_probs, actual.marginal_loglik, actual.trans_probs

    def compile_call(method):
        axes = None, 0 if transmat.ndim == 4 else None, 0
        arguments = startprob, transmat, log_likelihoods
        if len(log_likelihoods) == 1:
            arguments = (
                startprob,
                transmat[0] if transmat.ndim == 4 else transmat,
                log_likelihoods[0],
            )
        call = jax.jit(jax.vmap(method, axes) if len(log_likelihoods) > 1 else method)
        arguments = [jax.numpy.array(values) for values in arguments]
        return lambda: jax.block_until_ready(call(*arguments))[0]

    methods = (run_filter, run_smoother, lambda *arguments: [hmm.hmm_posterior_mode(*arguments)])
    return dict(zip(JOBS, map(compile_call, methods), strict=True))


def check_agreement(job, actual, expected, problem, tolerance):
    """Fail unless a peer's probabilities are ours, or its paths as likely as ours."""
    startprob, transmat, log_likelihoods = problem
    N, T, S = log_likelihoods.shape
    if job != "viterbi":
        expected = np.stack(list(expected[1])).reshape(N, T, S)
        actual = np.reshape(actual, (N, T, S))
        np.testing.assert_allclose(actual, expected, atol=tolerance)
        return
    paths, (n, t) = np.reshape(actual, (N, T)), np.ogrid[:N, :T]
    matrices = np.broadcast_to(transmat, (N, T - 1, S, S))
    total = np.log(matrices[n, t[:, :-1], paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    total += np.log(startprob[paths[:, 0]]) + log_likelihoods[n, t, paths].sum(axis=1)
    np.testing.assert_allclose(total, expected[0], rtol=tolerance)


PEERS = {
    "dynamax": build_dynamax_calls,
    "librosa": build_librosa_calls,
    "hmmlearn": build_hmmlearn_calls,
}
TOLERANCES = {"dynamax": 1e-3, "librosa": 1e-9, "hmmlearn": 1e-9}


def report(seed=0, cases=CASES):
    peers, ratios = [peer for peer in PEERS if check_installed(peer)], []
    print("Microseconds a call: ours, the fastest peer's, and the ratio")
    print(" " * 40 + "".join(f"{job:>32}" for job in JOBS))
    for case in cases:
        problem = case.draw_problem(np.random.default_rng(seed))
        our_calls, peer_calls = (
            build_our_calls(*problem),
            {peer: PEERS[peer](*problem) for peer in peers},
        )
        line = f"{case!s:40}"
        for job in JOBS:
            calls = {peer: jobs[job] for peer, jobs in peer_calls.items() if job in jobs}
            for peer, call in calls.items():
                check_agreement(job, call(), our_calls[job](), problem, TOLERANCES[peer])
            seconds = measure_interleaved({"ours": our_calls[job], **calls}, 0.06, 3)
            line += f"{1e6 * seconds['ours']:9.1f}"
            if fastest_peer := min(calls, key=seconds.get, default=None):
                ratios.append(seconds[fastest_peer] / seconds["ours"])
                line += f"{1e6 * seconds[fastest_peer]:9.1f} {fastest_peer:8}"
                line += f"{ratios[-1]:5.1f}"
        print(line, flush=True)
    if ratios:
        print_ratio_summary(ratios)
