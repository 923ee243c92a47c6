"""What fairseq is given: architectures, a task, a criterion and an optimizer. Importing this registers them."""

from . import architectures, checkpoint_types, fused_adam, fused_cross_entropy, labelling  # noqa: F401
