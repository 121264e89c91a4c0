"""
Compare interlocutors, and suit a new one
=========================================

People have habits, and a model of one person serves those like them best. The plots
follow figure 3 of the behaviour paper, on simulated dyads.
"""

# %%
# Whose model serves whom?
# ------------------------
# ``scores[i, j]`` is the accuracy on interlocutor j of a model trained on i alone.
# These are the paper's interlocutor-dependent models; an independent one is trained
# on all the others. A person's own model is scored on its training data.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.manifold import smacof
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

from sklearn_seqhmm import SensoryMotorHMM
from sklearn_seqhmm.datasets import make_dyad_interactions
from sklearn_seqhmm.metrics import cross_group_scores

dyads = make_dyad_interactions(random_state=0)
X, y, groups = dyads.data, dyads.target, dyads.groups
model = SensoryMotorHMM(motor_features=[2])

scores = cross_group_scores(model, X, y, groups=groups)
independent = cross_val_score(model, X, y, groups=groups, cv=LeaveOneGroupOut())

people = np.arange(len(scores))
_, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
others = [np.delete(scores[:, j], j) for j in people]
boxes = ax.boxplot(others, positions=people, medianprops={"color": "black"})
boxes["boxes"][0].set_label("One other's")
ax.plot(people, independent, "D", label="All the others'")
ax.plot(people, np.diag(scores), "o", label="Their own")
ax.set(xlabel="Interlocutor", ylabel="Frames labelled correctly")
ax.figure.legend(loc="outside upper center", ncols=3, frameon=False, title="Model")
plt.show()

# %%
# A map of habits
# ---------------
# Two people are close if each loses little by using the other's model. Multidimensional
# scaling of those distances brings out the social groups, which no model was told.

loss = np.abs(np.diag(scores) - scores)
coordinates, _ = smacof(loss + loss.T, n_init=8, eps=1e-6, random_state=0)

_, ax = plt.subplots(layout="constrained")
for group in np.unique(dyads.social_groups):
    ax.scatter(*coordinates[dyads.social_groups == group].T, s=300, alpha=0.6, label=group)
for person, point in enumerate(coordinates):
    ax.annotate(person, point, ha="center", va="center")
ax.set(xticks=[], yticks=[])
ax.margins(0.15)
ax.legend(markerscale=0.6)
plt.show()

# %%
# Choose a model for a new partner
# --------------------------------
# Run one stream for each group's model. Their log-likelihoods need no labels, and soon
# identify the best model.

models = {
    group: clone(model).fit(X[members], y[members])
    for group in np.unique(dyads.social_groups)
    for members in [dyads.social_groups == group]
}
new_dyads = make_dyad_interactions(random_state=1)
streams = [fitted.start_stream() for fitted in models.values()]
history = []
for second in np.split(new_dyads.data[0][:1500], 60):
    for stream in streams:
        stream.update(second)
    history.append([stream.log_likelihood for stream in streams])

_, ax = plt.subplots(layout="constrained")
ax.plot(range(1, 61), history - np.max(history, axis=1, keepdims=True), label=list(models))
ax.set(xlabel="Time (s)", ylabel="Log-likelihood, relative to the maximum")
ax.set_title(f"The new partner's true group: {new_dyads.social_groups[0]}")
ax.legend(title="Model")
plt.show()
