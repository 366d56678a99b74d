"""How a model's outputs and a data set's labels get scored.

Each thing is inferred in one place, from evidence. Where two readings fit, it raises and names the option.
"""

from graphmetrics.tasks.class_axis import AmbiguousError
from graphmetrics.tasks.head import Head, UnscorableError, read_head

__all__ = ["AmbiguousError", "Head", "UnscorableError", "read_head"]
