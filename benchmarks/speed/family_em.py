"""Time EM for autoregressions, Bernoulli regressions and gammas, beside dynamax.

Both take the same steps from one start, on two cores. Our time is a whole `fit`, with
its reading of the data. dynamax runs its recursions in float32, in one loop that is
compiled beforehand. Its own classes would take 50 gradient steps where we take a Newton
step, so it gets our densities and updates, written as matrix products.
"""

import numpy as np
lazy import jax

from benchmarks.peers import import_dynamax_inference
from benchmarks.speed.series import draw_chain
from benchmarks.timing import check_installed, measure_interleaved, print_ratio_summary
from sklearn_seqhmm import HMM
from sklearn_seqhmm.emissions import Gamma, Regression

N_ITERATIONS = 20
# States, sequences, frames, and whether the frames follow the first model.
SHAPES = [(2, 1, 500, True), (3, 1, 50_000, True), (4, 500, 100, True)]
SHAPES += [(10, 20, 1000, True), (3, 20, 1000, False)]


class Autoregression:
    def __init__(self, n_columns, n_lags):
        self.D, self.lags, self.skipped_frame_count = n_columns, n_lags, n_lags
        self.name = f"AR({n_lags}), {n_columns}-D"

    def draw_problem(self, states, n_states, rng):
        """Return our family, the frames, and dynamax's parameters and arrays."""
        S, D, lags = n_states, self.D, self.lags
        coef = rng.normal(0, 0.3 / np.sqrt(D * lags), (S, D, 1 + D * lags))
        coef[..., 0] = rng.normal(0, 2, (S, D))
        y = coef[states, :, 0] + rng.normal(size=(*states.shape, D))
        z = np.ones((*states.shape, 1 + D * lags))
        for t in range(lags, states.shape[1]):
            z[:, t, 1:] = y[:, t - lags : t][:, ::-1].reshape(len(y), -1)
            y[:, t] += (coef[states[:, t], :, 1:] @ z[:, t, 1:, None])[..., 0]
        noise = np.tile(np.eye(D), (S, 1, 1))
        family = Regression.from_parameters(coef[..., 0], coef[..., 1:], noise, lags=lags)
        return family, y, (coef, noise), np.concatenate([y, z], axis=2)

    def compute_log_densities(self, params, x):
        jnp, (coef, noise) = jax.numpy, params
        whiten = jnp.linalg.inv(jnp.linalg.cholesky(noise))
        projection = jnp.concatenate([whiten, -whiten @ coef], axis=2)
        r = (x @ projection.reshape(-1, x.shape[1]).T).reshape(len(x), -1, self.D)
        return -((r**2).sum(axis=2) + jnp.linalg.slogdet(2 * np.pi * noise)[1]) / 2

    def update_parameters(self, params, gamma, x):
        statistics, D = sum_outer_products(gamma, x), self.D
        coef = jax.numpy.linalg.solve(statistics[:, D:, D:], statistics[:, D:, :D]).swapaxes(1, 2)
        scatter = statistics[:, :D, :D] - coef @ statistics[:, D:, :D]
        return coef, scatter / statistics[:, D, D, None, None]


class Bernoulli:
    name, skipped_frame_count = "Bernoulli, 4 inputs", 0

    def draw_problem(self, states, n_states, rng):
        coef, z = rng.normal(0, 1, (n_states, 5)), rng.normal(size=(*states.shape, 5))
        z[..., 0] = 1
        y = (coef[states] * z).sum(axis=2) > rng.logistic(size=states.shape)
        family = Regression.from_parameters(
            coef[:, 0], coef[:, 1:], inputs=[1, 2, 3, 4], family="bernoulli"
        )
        return family, np.dstack([y, z[..., 1:]]), coef, np.dstack([y, z])

    def compute_log_densities(self, coef, x):
        eta = x[:, 1:] @ coef.T
        return x[:, :1] * eta - jax.nn.softplus(eta)

    def update_parameters(self, coef, gamma, x):
        y, z = x[:, :1], x[:, 1:]
        p = jax.nn.sigmoid(z @ coef.T)
        information, gradient = (
            sum_outer_products(gamma * p * (1 - p), z),
            (gamma * (y - p)).T @ z,
        )
        return coef + jax.numpy.linalg.solve(information, gradient[..., None])[..., 0]


class Gammas:
    name, skipped_frame_count = "Gamma", 0

    def draw_problem(self, states, n_states, rng):
        k, rates = rng.uniform(3, 8, n_states), 2.0 ** -np.arange(n_states)
        y = rng.gamma(k[states], 1 / rates[states])[..., None]
        family = Gamma.from_parameters(k / rates, np.sqrt(k) / rates)
        return family, y, (k, rates), np.dstack([np.ones_like(y), y, np.log(y)])

    def compute_log_densities(self, params, x):
        k, rates = params
        constant = k * jax.numpy.log(rates) - jax.scipy.special.gammaln(k)
        return x @ jax.numpy.stack([constant, -rates, k - 1])

    def update_parameters(self, params, gamma, x):
        log, special, k = jax.numpy.log, jax.scipy.special, params[0]
        n, totals, log_totals = x.T @ gamma
        log_mean_excess = log(totals / n) - log_totals / n
        for _ in range(3):
            error = log(k) - special.digamma(k) - log_mean_excess
            k = 1 / (1 / k + error / (k - k**2 * special.polygamma(1, k)))
        return k, k * n / totals


FAMILIES = [Autoregression(1, 2), Autoregression(5, 1), Bernoulli(), Gammas()]


def sum_outer_products(weights, x):
    """Return the sum of x x' under each column of weights."""
    squares = (x[:, :, None] * x[:, None]).reshape(len(x), -1)
    return (weights.T @ squares).reshape(-1, x.shape[1], x.shape[1])


def build_dynamax_call(family, start, batch):
    """Return a call that trains, and gives the transitions."""
    hmm_smoother = import_dynamax_inference().hmm_smoother

    def run_em_iteration(params, batch):
        N, T, width = batch.shape
        x, is_observed = (
            batch.reshape(-1, width),
            (np.arange(T) >= family.skipped_frame_count)[:, None],
        )
        log_densities = family.compute_log_densities(params[2], x).reshape(N, T, -1) * is_observed
        posterior = jax.vmap(lambda row: hmm_smoother(*params[:2], row))(log_densities)
        counts, gamma = (posterior.trans_probs.sum(0), posterior.smoothed_probs * is_observed)
        return (
            posterior.initial_probs.mean(0),
            counts / counts.sum(1, keepdims=True),
            family.update_parameters(params[2], gamma.reshape(len(x), -1), x),
        )

    @jax.jit
    def run_em(params, batch):
        return jax.lax.fori_loop(0, N_ITERATIONS, lambda _, p: run_em_iteration(p, batch), params)

    arguments = jax.tree.map(jax.numpy.array, (start, batch))
    return lambda: jax.block_until_ready(run_em(*arguments))[1]


def build_calls(family, shape, rng):
    """Return our call, and what dynamax needs for the same job."""
    S, N, T, matches_model = shape
    run_length = 10 if matches_model else 1
    states = rng.integers(S, size=(N, T // run_length)).repeat(run_length, axis=1)
    true_family, frames, params, batch = family.draw_problem(states, S, rng)
    start, X = draw_chain(S, rng), list(frames)
    init = HMM.from_parameters(*start, true_family)
    model = HMM(init=init, max_iter=N_ITERATIONS, tol=0, n_jobs=2)
    return lambda: model.fit(X).transmat_, (family, (*start, params), batch)


def report(seed=0, families=FAMILIES):
    if not check_installed("dynamax"):
        return
    print("Microseconds an iteration on two threads: ours, dynamax's, and the ratio")
    ratios = []
    for family in families:
        for shape in SHAPES:
            our_call, problem = build_calls(family, shape, np.random.default_rng(seed))
            peer_call = build_dynamax_call(*problem)
            np.testing.assert_allclose(peer_call(), our_call(), atol=1e-2)
            seconds = measure_interleaved({"ours": our_call, "theirs": peer_call}, 0.15, 3).values()
            our_us, peer_us = (1e6 * each / N_ITERATIONS for each in seconds)
            ratios.append(peer_us / our_us)
            case = "{} states, {} x {}".format(*shape) + ", noise" * (not shape[3])
            print(
                f"{family.name:21}{case:28}{our_us:8.0f}{peer_us:8.0f}{ratios[-1]:7.1f}", flush=True
            )
    print_ratio_summary(ratios)
