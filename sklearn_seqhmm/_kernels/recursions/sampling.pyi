import numpy as np

def draw_persistent(
    probabilities: np.ndarray,
    repeat_probabilities: np.ndarray,
    changes: np.ndarray,
    emissions: np.ndarray,
    is_first_frame: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray: ...
def sample_path(transposed: object, state: int, uniforms: np.ndarray) -> np.ndarray: ...
