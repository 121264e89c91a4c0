"""Adapters for the peer libraries, each in its fastest configuration.

A peer is built from one of our fitted models and a list of sequences. Its attribute
`calls` maps a job's name to a function of no arguments, and `checks` to a function that
turns that call's result into the array that ours is compared with. Whatever can be
prepared beforehand (joining, padding, compiling, converting) is not timed.
"""

import logging
from functools import cache, partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
lazy import dynamax
lazy import jax
lazy import jax.numpy as jnp
lazy import torch
lazy from hmmlearn import hmm
lazy from pomegranate.distributions import Categorical, Normal
lazy from pomegranate.gmm import GeneralMixtureModel
lazy from pomegranate.hmm import DenseHMM

EM_ITERATIONS = 5


@cache
def import_dynamax_inference():
    """Import dynamax's HMM recursions without executing their parent package.

    That package imports dm-tree, which has no build for Python 3.15.
    """
    path = Path(dynamax.__file__).parent / "hidden_markov_model" / "inference.py"
    spec = spec_from_file_location("dynamax_inference", path)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Hmmlearn:
    name = "hmmlearn"
    tolerance = 1e-6

    def __init__(self, model, X, implementation="scaling"):
        logging.getLogger("hmmlearn").setLevel(logging.ERROR)
        frames, lengths = np.concatenate(X), [len(x) for x in X]
        convert_model = partial(self.convert_model, model, implementation)
        peer = convert_model()
        self.calls = {
            "score": lambda: peer.score(frames, lengths),
            "viterbi": lambda: peer.predict(frames, lengths),
            "posteriors": lambda: peer.predict_proba(frames, lengths),
            "em": lambda: convert_model().fit(frames, lengths),
        }
        self.checks = {"em": lambda fitted: fitted.transmat_}

    @staticmethod
    def convert_model(model, implementation="scaling"):
        parameters = {
            "n_components": len(model.startprob_),
            "implementation": implementation,
            "init_params": "",
            "n_iter": EM_ITERATIONS,
            "tol": -np.inf,
        }
        if hasattr(model, "emissionprob_"):
            (table,) = model.emissionprob_
            peer = hmm.CategoricalHMM(n_features=table.shape[1], **parameters)
            peer.emissionprob_ = table.copy()
        else:
            parameters["covariance_type"] = model.covariance_type
            if model.n_mix > 1:
                peer = hmm.GMMHMM(n_mix=model.n_mix, **parameters)
                peer.weights_ = model.weights_.copy()
                # It would run k-means, and then discard the result.
                peer._init = lambda *_: peer._init_covar_priors()
            else:
                peer = hmm.GaussianHMM(covars_prior=0, **parameters)
            peer.n_features = model.n_features_in_
            peer.means_, peer.covars_ = model.means_.copy(), model.covariances_.copy()
        peer.startprob_, peer.transmat_ = (model.startprob_.copy(), model.transmat_.copy())
        return peer


class Dynamax:
    """Compiled and batched, in float32. It needs sequences of one length.

    Its model classes evaluate densities many times slower than they need to, so this
    feeds its recursions from matrix products, which is their fastest use.
    """

    name = "dynamax"
    tolerance = 2e-2

    def __init__(self, model, X):
        inference = import_dynamax_inference()
        hmm_filter, hmm_smoother = inference.hmm_filter, inference.hmm_smoother
        batch = jnp.array(np.stack(X))
        n_states, D = len(model.startprob_), model.n_features_in_
        is_full = getattr(model, "covariance_type", "") == "full"
        if is_categorical := hasattr(model, "emissionprob_"):
            emissions = model.emissionprob_
        else:
            weights = getattr(model, "weights_", np.ones((n_states, 1))).ravel()
            covariances = model.covariances_.reshape(-1, *[D] * (1 + is_full))
            emissions = model.means_.reshape(-1, D), covariances, weights
        initial_params = jax.tree.map(jnp.array, (model.startprob_, model.transmat_, emissions))

        def compute_squares(x):
            return (x[..., None] * x[..., None, :]).reshape(*x.shape[:-1], -1) if is_full else x * x

        def compute_component_log_densities(emissions, x):
            """Return (..., n_states, n_mix) weighted log densities."""
            if is_categorical:
                return jnp.log(emissions[0].T)[x[..., 0], :, None]
            means, covariances, weights = emissions
            if is_full:
                whitening = jnp.linalg.inv(jnp.linalg.cholesky(covariances))
                z = (x @ whitening.reshape(-1, D).T).reshape(*x.shape[:-1], -1, D)
                log_densities = ((z - jnp.einsum("kij,kj->ki", whitening, means)) ** 2).sum(-1)
                log_densities += jnp.linalg.slogdet(2 * jnp.pi * covariances)[1]
            else:
                log_densities = x * x @ (1 / covariances).T - x @ (2 * means / covariances).T
                log_densities += (means**2 / covariances + jnp.log(2 * jnp.pi * covariances)).sum(1)
            return (jnp.log(weights) - log_densities / 2).reshape(*x.shape[:-1], n_states, -1)

        def sum_components(log_densities):
            return (
                log_densities[..., 0]
                if log_densities.shape[-1] == 1
                else jax.nn.logsumexp(log_densities, axis=-1)
            )

        def run_recursion(method, params, batch):
            log_densities = sum_components(compute_component_log_densities(params[2], batch))
            return jax.vmap(partial(method, *params[:2]))(log_densities)

        def update_emissions(emissions, responsibilities, x):
            if is_categorical:
                counts = responsibilities.T @ jax.nn.one_hot(x[:, 0], emissions[0].shape[1])
                return [counts / counts.sum(1, keepdims=True)]
            counts = responsibilities.sum(0)[:, None]
            means = responsibilities.T @ x / counts
            covariances = responsibilities.T @ compute_squares(x) / counts - compute_squares(means)
            weights = counts.reshape(n_states, -1)
            weights /= weights.sum(1, keepdims=True)
            return means, covariances.reshape(emissions[1].shape), weights.ravel()

        @jax.jit
        def run_em_iteration(params, batch):
            posterior = run_recursion(hmm_smoother, params, batch)
            responsibilities = posterior.smoothed_probs[..., None]
            if getattr(model, "n_mix", 1) > 1:
                responsibilities *= jax.nn.softmax(
                    compute_component_log_densities(params[2], batch)
                )
            frames = batch.reshape(-1, D)
            counts = posterior.trans_probs.sum(0)
            return (
                posterior.initial_probs.mean(0),
                counts / counts.sum(1, keepdims=True),
                update_emissions(params[2], responsibilities.reshape(len(frames), -1), frames),
            )

        def run_em(params, batch):
            for _ in range(EM_ITERATIONS):
                params = run_em_iteration(params, batch)
            return params[1]

        jobs = {
            "score": jax.jit(lambda *a: run_recursion(hmm_filter, *a).marginal_loglik),
            "viterbi": jax.jit(partial(run_recursion, inference.hmm_posterior_mode)),
            "posteriors": jax.jit(lambda *a: run_recursion(hmm_smoother, *a).smoothed_probs),
            "em": run_em,
        }
        self.calls = {
            name: lambda job=job: job(initial_params, batch).block_until_ready()
            for name, job in jobs.items()
        }
        self.checks = {"score": lambda scores: np.sum(np.asarray(scores), dtype=float)}


class Pomegranate:
    """Batched, in float32. It needs sequences of one length."""

    name = "pomegranate"
    tolerance = 2e-2

    def __init__(self, model, X):
        batch = np.stack(X)
        batch = torch.tensor(batch if batch.dtype.kind == "i" else batch.astype("f4"))
        peer = self.convert_model(model)
        self.calls = {
            "score": lambda: peer.log_probability(batch),
            "viterbi": lambda: peer.viterbi(batch),
            "posteriors": lambda: peer.predict_proba(batch),
            "em": lambda: self.convert_model(model).fit(batch),
        }
        # Its transitions share each row with a probability of ending, here set to 1.
        self.checks = {
            "score": lambda scores: scores.double().sum(),
            "em": lambda fitted: fitted.edges.softmax(dim=1),
        }

    @staticmethod
    def convert_model(model):
        def to_tensor(values):
            return torch.tensor(values, dtype=torch.float32)

        def make_normal(mean, covariance):
            return Normal(to_tensor(mean), to_tensor(covariance), model.covariance_type)

        if hasattr(model, "emissionprob_"):
            states = [Categorical(to_tensor(row[None])) for row in model.emissionprob_[0]]
        elif model.n_mix > 1:
            states = [
                GeneralMixtureModel(
                    list(map(make_normal, means, covariances, strict=True)), to_tensor(weights)
                )
                for means, covariances, weights in zip(
                    model.means_, model.covariances_, model.weights_, strict=True
                )
            ]
        else:
            states = list(map(make_normal, model.means_, model.covariances_, strict=True))
        peer = DenseHMM(
            states,
            edges=to_tensor(model.transmat_),
            starts=to_tensor(model.startprob_),
            ends=torch.ones(len(states)),
            max_iter=EM_ITERATIONS,
            tol=0,
            check_data=False,
        )
        peer.tol = -np.inf
        return peer
