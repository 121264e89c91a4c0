"""Let inner transformers return sparse matrices under any `transform_output`."""

from contextlib import AbstractContextManager, nullcontext

from sklearn import config_context, get_config


def is_data_frame_output_enabled() -> bool:
    """Return whether scikit-learn's configuration makes transformers return frames."""
    return get_config()["transform_output"] != "default"


def configure_sparse_output(is_sparse: bool) -> AbstractContextManager[None]:
    """If `is_sparse`, suspend `transform_output`, under which sparse output raises."""
    if is_sparse and is_data_frame_output_enabled():
        return config_context(transform_output="default")
    return nullcontext()
