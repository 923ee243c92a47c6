"""What fairseq is given: architectures, a task, a criterion and an optimizer. Importing this registers them."""

from . import architectures, compat, fused_adam, fused_cross_entropy, labelling  # noqa: F401

compat.mend_process()
