"""
Choose the front end and the model together
===========================================

One sample is one recording, so a stock :class:`~sklearn.model_selection.GridSearchCV`
searches a whole pipeline, on signals of unequal length.
"""

import matplotlib.pyplot as plt
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sklearn_seqhmm import CepstrumTransformer, GaussianHMMClassifier
from sklearn_seqhmm.datasets import make_vehicle_signals

X, y = make_vehicle_signals(random_state=0)
pipeline = Pipeline([("cepstra", CepstrumTransformer()), ("hmm", GaussianHMMClassifier())])
coefficients, states = [10, 20, 30], [1, 2, 4, 8]
grid = {"cepstra__n_coefficients": coefficients, "hmm__n_states": states}
search = GridSearchCV(pipeline, grid, cv=3).fit(X, y)
print(search.best_params_)

accuracy = search.cv_results_["mean_test_score"].reshape(len(coefficients), -1)
_, ax = plt.subplots(layout="constrained")
ax.plot(states, accuracy.T, "o-", label=coefficients)
ax.set(xlabel="States in each class's model", ylabel="Cross-validated accuracy")
ax.set_xticks(states)
ax.legend(title="Cepstral coefficients")
plt.show()
