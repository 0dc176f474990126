"""What a model's files say of its shape and size. Nothing is downloaded."""

from .finder import find_model, is_edited, model_of, model_on_disk
from .model import Model
from .splitting import tensor_parallel_problem, tensor_parallel_sizes

__all__ = [
    "Model",
    "find_model",
    "is_edited",
    "model_of",
    "model_on_disk",
    "tensor_parallel_problem",
    "tensor_parallel_sizes",
]
